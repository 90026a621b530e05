#include "files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "files/file_io.h"

namespace temper {

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  return std::shared_ptr<const MappedFile>(new MappedFile(path));
}

MappedFile::MappedFile(std::string path) : path_(std::move(path)) {
  struct stat status = {};
  if (::stat(path_.c_str(), &status) != 0) fail("cannot open {}: {}", path_, std::strerror(errno));
  require(S_ISREG(status.st_mode), "{} is {}", path_, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  if (status.st_size == 0) return;

  const int descriptor = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail("cannot open {}: {}", path_, std::strerror(errno));
  const void* address = ::mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
  const int cause = errno;
  ::close(descriptor);
  if (address == MAP_FAILED) fail("cannot map {} into memory: {}", path_, std::strerror(cause));
  bytes_ = {static_cast<const std::byte*>(address), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release_pages(std::span<const std::byte> part) const {
  if (part.empty()) return;
  // Outside a read-only mapping the same advice would zero the memory.
  TEMPER_ASSERT(part.data() >= bytes_.data() && part.data() + part.size() <= bytes_.data() + bytes_.size());
  const size_t into_page = (part.data() - bytes_.data()) % ::sysconf(_SC_PAGESIZE);
  ::madvise(const_cast<std::byte*>(part.data() - into_page), part.size() + into_page, MADV_DONTNEED);
}

Weight MappedFile::weight(std::string name, DType dtype, const Shape& shape, uint64_t offset) const {
  if (shape.columns() % info(dtype).block_elements != 0) {
    fail("{} is damaged: the rows of tensor {} {} are not whole {} blocks", path_, quote(name), shape.str(),
         name_of(dtype));
  }
  const uint64_t size = size_bytes(dtype, shape.elements());
  if (offset > bytes_.size() || size > bytes_.size() - offset) {
    fail("{} is truncated: tensor {} needs {} bytes at offset {}, but the file has only {}", path_, quote(name), size,
         offset, bytes_.size());
  }
  const std::shared_ptr<const MappedFile> self = shared_from_this();
  return std::make_shared<const HostTensor>(
      HostTensor{.name = std::move(name),
                 .dtype = dtype,
                 .shape = shape,
                 .bytes = bytes_.subspan(offset, size),
                 .owner = self,
                 .release_pages = [self](std::span<const std::byte> part) { self->release_pages(part); }});
}

void MappedFile::require_disjoint(std::vector<Weight> tensors) const {
  std::erase_if(tensors, [](const Weight& tensor) { return tensor->bytes.empty(); });
  std::ranges::sort(tensors, {}, [](const Weight& tensor) { return tensor->bytes.data(); });
  for (size_t i = 1; i < tensors.size(); ++i) {
    const HostTensor& before = *tensors[i - 1];
    if (before.bytes.data() + before.bytes.size() <= tensors[i]->bytes.data()) continue;
    fail("{} is damaged: the tensors {} and {} overlap", path_, quote(before.name), quote(tensors[i]->name));
  }
}

}  // namespace temper
