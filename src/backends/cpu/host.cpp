#include "backends/cpu/host.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <set>
#include <string_view>

#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/sysctl.h>
#else
#include <sched.h>
#endif

#include "core/math.h"

namespace temper::cpu {
namespace {

int64_t physical_bytes() { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }
int online_processors() { return std::max(1, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN))); }

}  // namespace

#ifdef __APPLE__

std::string processor_name() {
  char name[256] = {};
  size_t size = sizeof name - 1;
  return sysctlbyname("machdep.cpu.brand_string", name, &size, nullptr, 0) == 0 ? name : "CPU";
}

int usable_cores() {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int cores = 0;
    size_t size = sizeof cores;
    if (sysctlbyname(name, &cores, &size, nullptr, 0) == 0 && cores > 0) return cores;
  }
  return online_processors();
}

int64_t total_memory_bytes() { return physical_bytes(); }

int64_t available_memory_bytes() {
  static const mach_port_t host = mach_host_self();
  vm_statistics64_data_t pages = {};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) != KERN_SUCCESS) {
    return physical_bytes();
  }
  return (int64_t{pages.free_count} + pages.external_page_count + pages.purgeable_count) * sysconf(_SC_PAGESIZE);
}

#else

namespace {

// What follows `key` on the first line that starts with it, less any separator. Empty if there is none.
std::string field(const std::string& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
  }
  return {};
}

// Nothing for "max", or for a file or key that is missing.
std::optional<int64_t> number(const std::string& path, std::string_view key = "") {
  const std::string text = field(path, key);
  char* end = nullptr;
  const int64_t value = std::strtoll(text.c_str(), &end, 10);
  return end == text.c_str() ? std::nullopt : std::optional(value);
}

}  // namespace

GroupLimits group_limits(const std::string& root) {
  GroupLimits limits;
  const auto limit_cores = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, ceil_div(quota, period));
  };
  const auto limit_memory = [&](const std::string& group, const char* file, std::string_view in_use) {
    const std::optional<int64_t> bytes = number(group + file);
    if (!bytes) return;
    const int64_t used = number(group + "/memory.stat", in_use).value_or(0);
    limits.memory_bytes = std::min(limits.memory_bytes, *bytes);
    limits.available_bytes = std::min(limits.available_bytes, *bytes - used);
  };
  const std::string groups = root + "/sys/fs/cgroup";

  // Version 1, as a container sees its own.
  limit_cores(number(groups + "/cpu/cpu.cfs_quota_us").value_or(0),
              number(groups + "/cpu/cpu.cfs_period_us").value_or(0));
  limit_memory(groups + "/memory", "/memory.limit_in_bytes", "total_rss ");

  // Version 2: this process's group, and each above it.
  for (std::string group = field(root + "/proc/self/cgroup", "0::");; group.resize(group.rfind('/'))) {
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream(groups + group + "/cpu.max") >> quota >> period) limit_cores(quota, period);
    limit_memory(groups + group, "/memory.max", "anon ");
    if (!group.starts_with('/')) return limits;
  }
}

std::string processor_name() {
  const std::string name = field("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

int usable_cores() {
  std::set<std::string> cores;
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
      if (!CPU_ISSET(processor, &allowed)) continue;
      const std::string siblings =
          field(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", processor));
      cores.insert(siblings.empty() ? std::to_string(processor) : siblings);
    }
  }
  const int64_t count = cores.empty() ? online_processors() : std::ssize(cores);
  return static_cast<int>(std::min(count, group_limits().cores));
}

int64_t total_memory_bytes() { return std::min(physical_bytes(), group_limits().memory_bytes); }

int64_t available_memory_bytes() {
  const int64_t bytes = number("/proc/meminfo", "MemAvailable").value_or(physical_bytes() / 1024) * 1024;
  return std::clamp<int64_t>(group_limits().available_bytes, 0, bytes);
}

#endif

}  // namespace temper::cpu
