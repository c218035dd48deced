// Prints torch's sizes and offsets as JSON, under the names that private_tensor.layout() uses.
#include <c10/core/StorageImpl.h>
#include <c10/core/TensorImpl.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstddef>
#include <cstdio>
#include <cstring>

using c10::StorageImpl;
using c10::TensorImpl;
using Target = c10::intrusive_ptr_target;

static void say(const char *name, long value) { std::printf("\"%s\": %ld,\n", name, value); }

// Under the Itanium ABI, a pointer to a virtual method holds its offset in the table, plus 1.
template <class Method>
static long slot_of(Method method) {
  long offset;
  std::memcpy(&offset, &method, sizeof(offset));
  return (offset - 1) / sizeof(void *);
}

static long offset_of_word(const void *object, size_t size, const void *word) {
  for (size_t at = 0; at < size; at += sizeof(word)) {
    if (!std::memcmp(static_cast<const char *>(object) + at, &word, sizeof(word))) return at;
  }
  return -1;
}

// The slot that both destroys and frees an object.
struct Counted : Target {
  static inline bool freed = false;
  static void operator delete(void *) { freed = true; }
};
static long delete_slot() {
  for (long slot = 0; slot < 2; slot++) {
    Counted *object = new Counted;
    (*reinterpret_cast<void (***)(void *)>(object))[slot](object);
    if (Counted::freed) return slot;
  }
  return -1;
}

template <class Storage>
static void say_materializer() {
  if constexpr (requires { &Storage::materialize_fn_; }) {
    say("StorageImpl materializer", offsetof(Storage, materialize_fn_));
    say("StorageImpl allocator", offsetof(Storage, allocator_));
  }
}

static void ignore(void *) {}

int main() {
  std::printf("{\n");
  say("sizeof TensorImpl", sizeof(TensorImpl));
  say("TensorImpl counts", offsetof(TensorImpl, combined_refcount_));
  say("TensorImpl storage", offsetof(TensorImpl, storage_));
  say("TensorImpl autograd", offsetof(TensorImpl, autograd_meta_));
  say("TensorImpl extra", offsetof(TensorImpl, extra_meta_));
  say("TensorImpl version", offsetof(TensorImpl, version_counter_));
  say("TensorImpl python", offsetof(TensorImpl, pyobj_slot_));
  say("TensorImpl ndim", offsetof(TensorImpl, sizes_and_strides_.size_));
  say("TensorImpl axes", offsetof(TensorImpl, sizes_and_strides_.inlineStorage_));
  say("TensorImpl offset", offsetof(TensorImpl, storage_offset_));
  say("TensorImpl numel", offsetof(TensorImpl, numel_));
  say("TensorImpl dtype", offsetof(TensorImpl, data_type_));
  say("TensorImpl device_index", offsetof(TensorImpl, device_opt_) + offsetof(c10::Device, index_));
  say("TensorImpl keys", offsetof(TensorImpl, key_set_));
  say("inline axes", C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE);
  say("VersionCounter version", offsetof(c10::VariableVersion::VersionCounter, version_));
  say("LocalDispatchKeySet included", offsetof(c10::impl::PODLocalDispatchKeySet, included_));

  char data, context;
  c10::DataPtr memory(&data, &context, ignore, c10::Device(c10::kCPU));
  long start = offsetof(StorageImpl, data_ptr_);
  say("StorageImpl data", start + offset_of_word(&memory, sizeof(memory), &data));
  say("StorageImpl deleter", start + offset_of_word(&memory, sizeof(memory), (void *)ignore));
  say("StorageImpl context", start + offset_of_word(&memory, sizeof(memory), &context));
  say("StorageImpl device", start + offsetof(c10::DataPtr, device_));
  say("StorageImpl nbytes", offsetof(StorageImpl, size_bytes_));
  say("StorageImpl resizable", offsetof(StorageImpl, resizable_));
  say("StorageImpl needs_care", offsetof(StorageImpl, has_mutable_data_ptr_check_));
  say_materializer<StorageImpl>();

  say("slot requires_grad", slot_of(&c10::AutogradMetaInterface::requires_grad));
  say("slot delete", delete_slot());
  say("slot release_resources", slot_of(&Target::release_resources));
  say("slot incref_pyobject", slot_of(&Target::incref_pyobject));
  say("slot decref_pyobject", slot_of(&Target::decref_pyobject));
  say("one owner", c10::make_intrusive<Counted>()->combined_refcount_.load());
  std::printf("\"python words\": %zu\n}\n", sizeof(c10::impl::PyObjectSlot) / sizeof(void *));
}
