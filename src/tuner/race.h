#pragma once

// How one problem's candidates are timed against each other. It sees a device only through a Track.

#include "tuner/sweep_log.h"

namespace temper::tune {

// Candidate 0 is the default.
class Track {
 public:
  virtual ~Track() = default;
  virtual double sample(size_t candidate) = 0;  // In microseconds.
  virtual bool agrees_with_default(size_t candidate) = 0;
  virtual void pause(double seconds) = 0;
  virtual double seconds_spent() const = 0;  // On samples.
};

// Fills in the samples and status of each of the point's candidates, its noise, and whether it was steady.
//
// Every candidate is screened. Those in contention then have their output checked, and take turns until their times
// are known well enough, which on a noisy device takes many rounds. The default is timed again after every few, as an
// anchor: its spread is the noise, and if it drifts the race is run again after a pause.
void race(Track& track, Point& point);

}  // namespace temper::tune
