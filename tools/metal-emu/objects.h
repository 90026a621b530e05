#pragma once

// A stand-in for the Objective-C runtime: counted objects, autorelease pools, and methods found by selector.

#include <map>
#include <string>
#include <typeindex>
#include <utility>
#include <vector>

#include "backends/metal/objc.h"
#include "core/error.h"

namespace temper::emu {

using metal::Id;
using metal::Sel;

// Reports a use of Metal that its validation layer would stop, or that could go wrong in silence.
template <class... Args>
void validate(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail("metal-emu: {}", fmt::format(format, std::forward<Args>(args)...));
}

// Starts with one reference.
class Object {
 public:
  Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object();

  Id id() { return reinterpret_cast<Id>(this); }
  Id retain();
  void release();
  Id autorelease();

  // Throws for nil, or an object that has been freed.
  static Object& from(Id id);
  // How many exist, to find leaks.
  static int64_t count();

 private:
  int references_ = 1;
};

template <class T>
T& as(Id id) {
  auto* object = dynamic_cast<T*>(&Object::from(id));
  validate(object != nullptr, "an argument has the wrong class");
  return *object;
}

// One object's reference to another.
template <class T>
class Held {
 public:
  explicit Held(T& object) : object_(&object) { object.retain(); }
  Held(const Held& other) : Held(*other.object_) {}
  Held& operator=(Held other) {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Held() { object_->release(); }

  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }

 private:
  T* object_;
};

class AutoreleasePool final : public Object {
 public:
  AutoreleasePool();
  ~AutoreleasePool() override;

 private:
  friend Object;
  AutoreleasePool* outer_;
  std::vector<Object*> objects_;
};

// The methods of every class. Their selectors and signatures are written apart from the host's table, so that a slip
// in either is caught.
class Methods {
 public:
  // `method` takes the receiver first. If that is a plain Object, every class has the method.
  template <class Result, class Receiver, class... Args>
  void add(const char* name, Result (*method)(Receiver&, Args...)) {
    Selector& selector = selectors_[name];
    selector.name = name;
    selector.signature = &typeid(Result(Args...));
    selector.send = reinterpret_cast<void (*)()>(&send<Result, Args...>);
    selector.by_class[typeid(Receiver)] = reinterpret_cast<void (*)()>(method);
  }

  // Leaves the selector known, and no object answering it.
  void withdraw(const char* name) { selectors_.at(name).by_class.clear(); }

  metal::Runtime::Sender sender(const char* name, const std::type_info& signature) const;
  static bool responds(Object& receiver, Sel selector);

 private:
  struct Selector {
    std::string name;
    const std::type_info* signature = nullptr;
    void (*send)() = nullptr;
    std::map<std::type_index, void (*)()> by_class;
  };

  static void (*find(Object& receiver, Sel selector))();

  // Every class derives from Object alone, so a reference to either is the same address.
  template <class Result, class... Args>
  static Result send(Id id, Sel selector, Args... args) {
    Object& receiver = Object::from(id);
    const auto method = reinterpret_cast<Result (*)(Object&, Args...)>(find(receiver, selector));
    validate(method != nullptr, "'{}' was sent to an object that does not answer it",
             reinterpret_cast<const Selector*>(selector)->name);
    return method(receiver, args...);
  }

  std::map<std::string, Selector> selectors_;
};

}  // namespace temper::emu
