#pragma once

// What a sweep records, and its form as JSON Lines. docs/tuning.md has the format.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "dispatch/table.h"

namespace temper::tune {

// Only a candidate that was Checked may win. One that is Dropped was too far behind to be worth checking.
enum class Status { Checked, Dropped, Wrong };

struct Candidate {
  std::string kernel;  // As Choice::str() prints it.
  Status status = Status::Checked;
  std::vector<double> microseconds;  // Every sample, in the order taken.

  // The mean of the faster half. Noise mostly adds time, and on a busy machine this repeats better than the median.
  double time() const;
};

// Every legal configuration, timed on one problem.
struct Point {
  std::string walk;  // With `size`, what identifies the point.
  std::string axis;
  int64_t size = 0;
  Region problem;
  std::map<std::string, int> versions;  // Of each of the operator's kernel families.
  bool steady = true;                   // False if the anchor drifted on every try. Such a point is never used.
  double noise = 0;                     // The deviation of the anchor's samples, as a share of their median.
  std::vector<Candidate> candidates;    // The first is the cost model's choice, and the anchor.

  const Candidate& by_default() const { return candidates.front(); }
  const Candidate& best() const;
  const Candidate* find(std::string_view kernel) const;
};

// Indices into a profile: the smaller problem is the slower one.
struct Cliff {
  size_t smaller = 0;
  size_t larger = 0;
  bool operator==(const Cliff&) const = default;
};

// The time of the chosen kernel along one axis.
struct Profile {
  std::string walk;
  std::string axis;
  std::vector<int64_t> sizes;
  std::vector<double> microseconds;
  std::vector<Cliff> cliffs;

  std::string describe(const Cliff& cliff) const;
};

// The name of a CPU ends with this and its number of threads.
constexpr std::string_view kThreadsMark = ", -t ";

struct Stamp {
  std::string device;
  std::string family;
  std::string driver;
  bool emulated = false;  // Its timings say nothing of any hardware.
  bool operator==(const Stamp&) const = default;
};

struct Log {
  Stamp stamp;
  std::vector<Point> points;
  std::vector<Profile> profiles;
};

// Each is one line, with its end. A log starts with its stamp.
std::string to_line(const Stamp& stamp);
std::string to_line(const Point& point);
std::string to_line(const Profile& profile);

// Ignores a last line that has no end, as a killed sweep may leave. An error starts with `name`, and gives the line.
Log parse_log(std::string_view text, std::string_view name);

}  // namespace temper::tune
