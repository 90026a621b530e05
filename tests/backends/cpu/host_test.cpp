#include "backends/cpu/host.h"

#include <gtest/gtest.h>

#include <map>

#include "support/temp_folder.h"

namespace temper::cpu {
namespace {

#ifndef __APPLE__

GroupLimits limits_under(const std::map<std::string, std::string>& files) {
  const TempFolder root;
  for (const auto& [path, contents] : files) {
    std::filesystem::create_directories(std::filesystem::path(root.path() + path).parent_path());
    root.write(path, contents);
  }
  return group_limits(root.path());
}

TEST(ControlGroups, Version1) {
  const GroupLimits limits = limits_under({{"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "250000\n"},
                                           {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"},
                                           {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n"},
                                           {"/sys/fs/cgroup/memory/memory.stat", "total_rss_huge 9\ntotal_rss 500\n"}});
  EXPECT_EQ(limits, (GroupLimits{.cores = 3, .memory_bytes = 8000, .available_bytes = 7500}));
}

TEST(ControlGroups, TheTightestLevelOfVersion2Counts) {
  const GroupLimits limits = limits_under({{"/proc/self/cgroup", "1:name=systemd:/\n0::/pod/job\n"},
                                           {"/sys/fs/cgroup/pod/job/cpu.max", "max 100000\n"},
                                           {"/sys/fs/cgroup/pod/job/memory.max", "4000\n"},
                                           {"/sys/fs/cgroup/pod/job/memory.stat", "anon_thp 9\nanon 100\n"},
                                           {"/sys/fs/cgroup/pod/cpu.max", "50000 100000\n"},
                                           {"/sys/fs/cgroup/pod/memory.max", "6000\n"},
                                           {"/sys/fs/cgroup/pod/memory.stat", "anon 5000\n"},
                                           {"/sys/fs/cgroup/cpu.max", "400000 100000\n"}});
  EXPECT_EQ(limits, (GroupLimits{.cores = 1, .memory_bytes = 4000, .available_bytes = 1000}));
}

TEST(ControlGroups, MayLimitNothing) {
  EXPECT_EQ(limits_under({}), GroupLimits{});
  EXPECT_EQ(limits_under({{"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                          {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"},
                          {"/sys/fs/cgroup/memory.max", "max\n"}}),
            GroupLimits{});
}

#endif

}  // namespace
}  // namespace temper::cpu
