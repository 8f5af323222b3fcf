/* Checked access to global and shared memory, and asynchronous copies between them. */
#include "machine.h"

u64 *ranges; /* the start and end of each tensor of the launch */
int range_count, shared_size;

u8 *in_global(Warp *w, u64 address, int size) {
  if (address % size) fail("misaligned global access", address);
  for (int i = 0; i < range_count; i++)
    if (ranges[2 * i] <= address && address + size <= ranges[2 * i + 1]) return (u8 *)address;
  fail("access outside every argument", address);
}

u8 *in_shared(Warp *w, u64 address, int size) { /* dynamic shared memory starts at 1024 */
  address = (u32)address;
  if (address % size || address < 1024 || address + size > 1024 + shared_size)
    fail("bad shared access", address);
  return w->shared + address - 1024;
}

/* A warp's copies land either at once or at the last moment allowed. */
void copy_async(Warp *w, u8 *to, u8 *from, int size, int read) {
  Copy c = {to, {0}, size, w->group};
  memcpy(c.data, from, read);
  if (w->late)
    w->copies[w->pending++] = c;
  else
    memcpy(to, c.data, size);
}

void wait_copies(Warp *w, int newest) {
  int kept = 0;
  for (Copy *c = w->copies; c < w->copies + w->pending; c++)
    if (c->group < w->group - newest)
      memcpy(c->to, c->data, c->size);
    else
      w->copies[kept++] = *c;
  w->pending = kept;
}
