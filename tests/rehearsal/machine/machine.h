/* What the stand-in driver and the generated instruction handlers share. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

/* One lane's register, under each of PTX's type names. */
typedef union {
  u8 u8;
  u16 u16;
  u32 u32;
  u64 u64;
  s8 s8;
  s16 s16;
  s32 s32;
  s64 s64;
  f16 f16;
  f32 f32;
  f64 f64;
} Value;

/* A cp.async that has not landed. */
typedef struct {
  u8 *to, data[16];
  int size, group;
} Copy;

/* An operand in shared memory that a wgmma may still be reading, with its checksum. */
typedef struct {
  u64 descriptor, sum;
  int first, count, group;
} Read;

typedef struct {
  Value (*r)[32]; /* registers by lane */
  u8 *shared;
  int index, pc[32];
  u32 live;    /* the lanes that have not returned */
  int waiting; /* the place after the barrier that it waits at, or 0 */
  Copy *copies;
  int pending, group, late;
  Read reads[128];
  int reading, product_group;
} Warp;

enum { PLAIN, WHOLE_WARP, BRANCH, BARRIER, RETURN };

typedef struct {
  void (*run)(Warp *w, u32 mask, const int *o);
  const int *operands;
  int kind, guard, negated, line;
} Instruction;

/* In a handler: operand i of lane l, or of another; a loop over the lanes that run, or over all. */
#define R(i) (w->r[o[i]][l])
#define AT(i, lane) (w->r[o[i]][lane])
#define LANES                  \
  for (int l = 0; l < 32; l++) \
    if (mask >> l & 1)
#define ALL for (int l = 0; l < 32; l++)

extern int capability, range_count, shared_size;
extern u64 *ranges;
extern char fault[200];

_Noreturn void fail(const char *what, u64 address);
u8 *in_global(Warp *w, u64 address, int size);
u8 *in_shared(Warp *w, u64 address, int size);
void copy_async(Warp *w, u8 *to, u8 *from, int size, int read);
void wait_copies(Warp *w, int newest);
void wait_products(Warp *w, int newest);
void mma(Warp *w, const int *o);
void wgmma(Warp *w, const int *o, int n, int a_in_registers);
f32 nudge(f32 value);
