#include "metal-emu/objects.h"

#include <mutex>
#include <unordered_set>

namespace temper::emu {
namespace {

struct Census {
  std::mutex mutex;
  std::unordered_set<const void*> alive;
};

// Never destroyed, since a static back end may release its objects last.
Census& census() {
  static auto* const kCensus = new Census;
  return *kCensus;
}

thread_local AutoreleasePool* innermost_pool = nullptr;

}  // namespace

Object::Object() {
  const std::scoped_lock lock(census().mutex);
  census().alive.insert(this);
}

Object::~Object() {
  const std::scoped_lock lock(census().mutex);
  census().alive.erase(this);
}

Object& Object::from(Id id) {
  const std::scoped_lock lock(census().mutex);
  validate(census().alive.contains(id), "an object is nil, or has been freed");
  return *reinterpret_cast<Object*>(id);
}

int64_t Object::count() {
  const std::scoped_lock lock(census().mutex);
  return std::ssize(census().alive);
}

Id Object::retain() {
  ++references_;
  return id();
}

void Object::release() {
  if (--references_ == 0) delete this;
}

Id Object::autorelease() {
  validate(innermost_pool != nullptr, "an object was autoreleased with no pool in place, and would leak");
  innermost_pool->objects_.push_back(this);
  return id();
}

AutoreleasePool::AutoreleasePool() : outer_(std::exchange(innermost_pool, this)) {}

AutoreleasePool::~AutoreleasePool() {
  for (Object* object : objects_) object->release();
  innermost_pool = outer_;
}

metal::Runtime::Sender Methods::sender(const char* name, const std::type_info& signature) const {
  const auto found = selectors_.find(name);
  validate(found != selectors_.end(), "there is no selector '{}'", name);
  validate(*found->second.signature == signature, "'{}' has another signature", name);
  return {reinterpret_cast<Sel>(&found->second), found->second.send};
}

void (*Methods::find(Object& receiver, Sel selector))() {
  const auto& by_class = reinterpret_cast<const Selector*>(selector)->by_class;
  auto found = by_class.find(typeid(receiver));
  if (found == by_class.end()) found = by_class.find(typeid(Object));
  return found == by_class.end() ? nullptr : found->second;
}

bool Methods::responds(Object& receiver, Sel selector) { return find(receiver, selector) != nullptr; }

}  // namespace temper::emu
