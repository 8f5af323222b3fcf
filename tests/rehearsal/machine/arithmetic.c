/* Arithmetic that a GPU rounds in its own way: approximate instructions and the tensor cores. */
#include "machine.h"

/* An approximate instruction: off by one unit either way, but the same for the same value. */
f32 nudge(f32 value) {
  Value v = {.f32 = value};
  if (isnormal(value)) v.u32 += (v.u32 * 2654435761u >> 16) % 3 - 1;
  return v.f32;
}

/* Tensor cores align 8 (sm_8x) or 16 products and the accumulator to the largest, and truncate twice. */
static inline f32 add_block(f32 c, const f32 *a, const f32 *b, int count, int bits) {
  Value p[16];
  s32 top = (Value){.f32 = c}.s32 & 0x7f800000, sum = 0;
  for (int i = 0; i < count; i++) p[i].f32 = a[i] * b[i];
  for (int i = 0; i < count; i++) top = (p[i].s32 & 0x7f800000) > top ? p[i].s32 & 0x7f800000 : top;
  if (top == 0x7f800000) return NAN;
  if (top < 30 << 23) return c; /* every product is zero */
  f32 unit = (Value){.s32 = top - (bits << 23)}.f32, inverse = 1 / unit;
  for (int i = 0; i < count; i++) sum += (s32)(p[i].f32 * inverse);
  return (Value){.u64 = (Value){.f64 = ((f64)sum + (s32)(c * inverse)) * unit}.u64 >> 29 << 29}.f64;
}

static inline f32 dot16(f32 c, const f32 *a, const f32 *b) {
  return capability < 90 ? add_block(add_block(c, a, b, 8, 24), a + 8, b + 8, 8, 24)
                         : add_block(c, a, b, 16, 25);
}

static f32 half_of(Value v, int i) { return (Value){.u16 = v.u32 >> 16 * i}.f16; }

static void left_fragment(Warp *w, const int *o, f32 a[16][16]) {
  ALL for (int i = 0; i < 8; i++) a[l / 4 + (i & 2) * 4][l % 4 * 2 + i % 2 + i / 4 * 8] =
      half_of(R(i / 2), i % 2);
}

void mma(Warp *w, const int *o) {
  f32 a[16][16], b[8][16];
  left_fragment(w, o + 4, a);
  ALL for (int i = 0; i < 4; i++) b[l / 4][l % 4 * 2 + i % 2 + i / 2 * 8] = half_of(R(8 + i / 2), i % 2);
  ALL {
    f32 d[4];
    for (int i = 0; i < 4; i++) d[i] = dot16(R(10 + i).f32, a[l / 4 + i / 2 * 8], b[l % 4 * 2 + i % 2]);
    for (int i = 0; i < 4; i++) R(i).f32 = d[i];
  }
}

/* Read `count` rows of an operand in shared memory. Returns a checksum. */
static u64 described(Warp *w, u64 d, int first, int count, f32 (*rows)[16]) {
  u32 start = (d & 0x3fff) << 4, stride = (d >> 32 & 0x3fff) << 4, width = 256 >> (d >> 62);
  u64 sum = 0;
  if (width == 256) fail("unswizzled operands are not imitated", d);
  for (int i = 0; i < 2 * count; i++) {
    u32 row = first + i / 2, at = start + row / 8 * stride + row % 8 * width + i % 2 * 16;
    u64 *p = (u64 *)in_shared(w, at ^ (at >> 7 & (width / 16 - 1)) << 4, 16);
    sum = (sum * 31 + p[0]) * 31 + p[1];
    if (rows)
      for (int j = 0; j < 8; j++) rows[i / 2][i % 2 * 8 + j] = ((f16 *)p)[j];
  }
  return sum;
}

static void read_operand(Warp *w, u64 d, int first, int count, f32 (*rows)[16]) {
  w->reads[w->reading++] = (Read){d, described(w, d, first, count, rows), first, count, w->product_group};
}

/* The product is made at once, but its operands must stay as they were until it is waited for. */
void wait_products(Warp *w, int newest) {
  int kept = 0;
  for (Read *r = w->reads; r < w->reads + w->reading; r++)
    if (r->group >= w->product_group - newest)
      w->reads[kept++] = *r;
    else if (described(w, r->descriptor, r->first, r->count, 0) != r->sum)
      fail("operand changed under wgmma", r->descriptor);
  w->reading = kept;
}

void wgmma(Warp *w, const int *o, int n, int a_in_registers) {
  f32 a[16][16], b[256][16];
  int at = n / 2 + (a_in_registers ? 4 : 1); /* B, accumulate, two scales, transpositions */
  if (AT(at + 4, 0).u32 || AT(at + 5 - a_in_registers, 0).u32)
    fail("transposed operands are not imitated", 0);
  if (a_in_registers)
    left_fragment(w, o + n / 2, a);
  else
    read_operand(w, AT(n / 2, 0).u64, w->index % 4 * 16, 16, a);
  read_operand(w, AT(at, 0).u64, 0, n, b);
  ALL for (int i = 0; i < n / 2; i++) R(i).f32 =
      dot16(R(at + 1).u8 & 1 ? R(i).f32 : 0, a[l / 4 + (i & 2) * 4], b[i / 4 * 8 + l % 4 * 2 + i % 2]);
}
