#pragma once

// Typed Objective-C messages from plain C++. The same calls reach Metal on a Mac and the emulator's device elsewhere.

#include <cstddef>
#include <typeinfo>
#include <utility>

namespace temper::metal {

using Id = struct OpaqueObject*;
using Sel = const struct OpaqueSelector*;

// The Objective-C runtime, and the few C functions of Apple's that the back end calls.
class Runtime {
 public:
  struct Sender {
    Sel selector;
    void (*function)();  // objc_msgSend: to be cast to the message's signature, after the receiver and selector.
  };

  virtual ~Runtime() = default;
  virtual Sender sender(const char* selector, const std::type_info& signature) = 0;
  virtual Id find_class(const char* name) = 0;                 // Null if this system lacks it.
  virtual Id create_device() = 0;                              // Owned by the caller. Null without a GPU.
  virtual Id create_data(const void* bytes, size_t size) = 0;  // A dispatch_data_t, owned by the caller.
};

class MessageBase {
 public:
  bool understood_by(Id receiver) const;

 protected:
  MessageBase(Runtime& runtime, const char* name, const std::type_info& signature);

  // Metal would abort on a selector that it does not know, so the first receiver of each message is asked.
  void check_once(Id receiver) const;

  Runtime::Sender sender_;

 private:
  Runtime::Sender responds_;
  const char* name_;
  mutable bool checked_ = false;
};

template <class Signature>
class Message;

template <class Result, class... Args>
class Message<Result(Args...)> : public MessageBase {
 public:
  Message(Runtime& runtime, const char* name) : MessageBase(runtime, name, typeid(Result(Args...))) {}

  Result operator()(Id receiver, Args... args) const {
    check_once(receiver);
    return reinterpret_cast<Result (*)(Id, Sel, Args...)>(sender_.function)(receiver, sender_.selector, args...);
  }
};

// Owns one reference to an object.
class Ref {
 public:
  Ref() = default;
  Ref(const Message<void()>& release, Id object) : release_(&release), object_(object) {}
  Ref(Ref&& other) noexcept : release_(other.release_), object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(release_, other.release_);
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_) (*release_)(object_);
  }

  operator Id() const { return object_; }

 private:
  const Message<void()>* release_ = nullptr;
  Id object_ = nullptr;
};

}  // namespace temper::metal
