#include "engine/placement/fit.h"

#include <algorithm>

#include "core/log.h"
#include "core/math.h"
#include "engine/placement/placer.h"
#include "engine/placement/report.h"
#include "engine/placement/split_backend.h"

namespace temper {
namespace {

constexpr int64_t kCpuChunkRows = 512;
constexpr int64_t kGpuChunkRows = 4096;
constexpr int64_t kTightGpuChunkRows = 1024;  // Where that keeps a whole model on the GPUs.
// A context that is not given is cut as far as the first before any weight is moved, and never below the second.
constexpr int64_t kUsefulContext = 4096;
constexpr int64_t kLeastContext = 512;

}  // namespace

PlacedModel::PlacedModel(Model model, std::shared_ptr<DeviceSet> devices, const PlacementRequest& request,
                         const EngineOptions& options, std::shared_ptr<const PlacedModel> draft)
    : model_(std::move(model)),
      draft_(std::move(draft)),
      devices_(std::move(devices)),
      margin_bytes_(request.margin_bytes),
      gpu_chunk_rows_(kGpuChunkRows) {
  place(request, options);
}

Survey PlacedModel::survey_of(const EngineOptions& options) const {
  Survey survey(model_, options);
  if (!draft_) return survey;
  EngineOptions unadapted = options;
  unadapted.adapters = {};
  survey.tenant = Survey(draft_->model_, unadapted).needs(draft_->placement_, *devices_);
  return survey;
}

EngineOptions PlacedModel::with_defaults(EngineOptions options, bool on_gpu) const {
  require(options.context <= kMaxContext, "a context of {} tokens is too long; the most is {}", options.context,
          kMaxContext);
  if (options.context == 0) options.context = model_.trained_context;
  if (options.chunk_rows == 0) options.chunk_rows = on_gpu ? gpu_chunk_rows_ : kCpuChunkRows;
  options.chunk_rows = std::min({options.chunk_rows, options.max_chunk_rows, options.context});
  return options;
}

void PlacedModel::place(const PlacementRequest& request, const EngineOptions& options) {
  std::vector<int> gpus;
  gpus.reserve(request.gpus.size());
  for (const std::string& id : request.gpus) gpus.push_back(devices_->add(id));
  EngineOptions least = options;
  if (least.context == 0) least.context = std::min(model_.trained_context, kUsefulContext);
  const auto survey_for = [&](const EngineOptions& given) { return survey_of(with_defaults(given, !gpus.empty())); };
  Survey survey = survey_for(least);
  const Placer placer(request, survey, *devices_);

  if (request.preferred_gpu && gpus.size() > 1) {
    const std::vector<int> alone = {devices_->add(*request.preferred_gpu)};
    if (!placer.crowded_gpu(placer.as_asked(alone), survey_for(options))) gpus = alone;
  }
  if (const DeviceMap asked = placer.as_asked(gpus); options.chunk_rows == 0 && placer.crowded_gpu(asked, survey)) {
    least.chunk_rows = kTightGpuChunkRows;
    if (Survey tight = survey_for(least); !placer.crowded_gpu(asked, tight)) {
      gpu_chunk_rows_ = kTightGpuChunkRows;
      survey = std::move(tight);
    }
  }
  placement_ = placer.fitted(gpus, survey);
  open(survey, request.map_weights);
}

void PlacedModel::open(const Survey& survey, bool map_weights) {
  const std::vector<Needs> needs = survey.own_needs(placement_, *devices_);
  main_ = needs[placement_.output()].is_used ? placement_.output() : kHost;
  double read = 0;
  for (int device = 0; device < std::ssize(needs); ++device) {
    if (!needs[device].is_used) continue;
    if (main_ == kHost) main_ = device;
    read += needs[device].decode_read;
    report_.push_back(fmt::format("{} holds {} of weights: {}", devices_->id(device),
                                  format_bytes(needs[device].weights),
                                  describe_share(placement_, device, needs[device])));
  }

  if (const std::vector<Needs> all = survey.needs(placement_, *devices_);
      all[kHost].is_used && devices_->host() != nullptr) {
    // A file's pages can be dropped and read again, and copies cannot. The system needs some memory too.
    const bool fits = all[kHost].total() <= room_on(kHost, all) / 10 * 9;
    using enum HostDevice::Weights;
    host_weights_ = !map_weights ? Resident : fits ? Repacked : InFile;
    devices_->host()->hold_weights(host_weights_);
  }

  device_ = main_device();
  if (report_.size() == 1) return;
  std::vector<double> read_shares;
  read_shares.reserve(needs.size());
  for (const Needs& own : needs) read_shares.push_back(own.decode_read / read);
  device_.backend = make_split_backend(devices_, placement_, main_, std::move(read_shares));
}

// A GPU that has no memory of its own takes the host's.
int64_t PlacedModel::room_on(int device, const std::vector<Needs>& needs) const {
  int64_t bytes = devices_->free_bytes(device);
  for (int gpu = kHost + 1; device == kHost && gpu < std::ssize(needs); ++gpu) {
    if (needs[gpu].is_used && devices_->discrete(gpu) == nullptr) bytes -= needs[gpu].weights + needs[gpu].working;
  }
  return std::max<int64_t>(bytes, 0);
}

int64_t PlacedModel::context_that_fits(const Survey& survey, const std::vector<Needs>& needs,
                                       int64_t margin_bytes) const {
  int64_t context = survey.options().context;
  for (int device = 0; device < std::ssize(needs); ++device) {
    const Needs& own = needs[device];
    if (own.page == 0) continue;
    const int64_t room = room_on(device, needs);
    // Weights that stay in the file are left half of the memory.
    const bool in_file = device == kHost && host_weights_ == HostDevice::Weights::InFile;
    const int64_t excess =
        (in_file ? own.total() - own.weights + room / 2 : own.total()) - room + (device == kHost ? 0 : margin_bytes);
    if (excess <= 0) continue;
    context = std::min(context, (pages_for(survey.options().context) - ceil_div(excess, own.page)) * kPageTokens);
  }
  return context;
}

void PlacedModel::require_room(const Survey& survey) const {
  const std::vector<Needs> all = survey.needs(placement_, *devices_);
  for (int device = 0; device < std::ssize(all); ++device) {
    if (!all[device].is_used) continue;
    Needs needs = all[device];
    if (device == kHost && host_weights_ == HostDevice::Weights::InFile) needs.weights = 0;
    const int64_t room = room_on(device, all);
    log_debug("{} needs {} for its cache and {} to work in; {} is free", devices_->id(device),
              format_bytes(needs.cache), format_bytes(needs.working), format_bytes(room));
    if (needs.total() <= room) continue;

    std::string advice;
    if (needs.weights < room) advice = "lower -c or -ub, or quantize the cache with -ctk and -ctv";
    const int64_t state_bytes = needs.cache - pages_for(survey.options().context) * needs.page;
    if (survey.options().states > 1 && state_bytes > room / 4) {
      advice = fmt::format("lower -np, since {} of the cache is recurrent states", format_bytes(state_bytes));
    }
    if (needs.weights > 0 && needs.total() - needs.weights < room) {
      advice += advice.empty() ? "" : "; or ";
      advice += device == kHost ? "leave out --no-mmap, so that weights can stay in the file"
                                : "move weights to the host: lower -ngl, add -cmoe, or leave out -ngl and -ot";
    }
    throw OutOfMemory(
        fmt::format("not enough memory on {}: it needs {} (weights {}, a cache of {} tokens {}, working space {}) and "
                    "has {} free; {}",
                    devices_->id(device), format_bytes(needs.total()), format_bytes(needs.weights),
                    survey.options().context, format_bytes(needs.cache), format_bytes(needs.working),
                    format_bytes(room), advice.empty() ? "use a smaller file and a lower -c" : advice));
  }
}

EngineOptions PlacedModel::fit(EngineOptions options) const {
  const bool context_given = options.context > 0;
  options = with_defaults(options, main_ != kHost);
  if (!context_given) {
    const Survey survey = survey_of(options);
    const std::vector<Needs> needs = survey.needs(placement_, *devices_);
    options.context = std::max({context_that_fits(survey, needs, margin_bytes_),
                                std::min(context_that_fits(survey, needs, 0), kUsefulContext),
                                std::min(options.context, kLeastContext)});
    options.chunk_rows = std::min(options.chunk_rows, options.context);
  }
  require_room(survey_of(options));

  if (!context_given && options.context < model_.trained_context) {
    log_info("the context is cut from {} to {} tokens to fit in memory", model_.trained_context, options.context);
  }
  if (host_weights_ == HostDevice::Weights::InFile) {
    log_warning("the host's weights do not fit in its free memory, so they are read from the file, slowly");
  }
  return options;
}

}  // namespace temper
