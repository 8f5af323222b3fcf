/* Runs a grid. Programs start in a given order, a few at a time, and their warps take turns at random. */
#include "cuda.h"
#include "machine.h"
#include <setjmp.h>
#include <stdio.h>

enum { RESIDENT = 3, MOST_COPIES = 8192, LAST_PLACE = 1 << 29 };

enum { THREAD, PROGRAM_X, PROGRAM_Y, PROGRAM_Z, LANE }; /* the first registers, as in ptx.py */

u64 instructions; /* by warp, in the last launch */
static int line;
static jmp_buf trap;

void fail(const char *what, u64 address) {
  snprintf(fault, sizeof fault, "%s (%#lx) at PTX line %d", what, address, line);
  longjmp(trap, 1);
}

/* The lanes to run next, and from where: those furthest behind, unless they need the whole warp. */
static u32 next_lanes(Warp *w, const Instruction *code, int *pc) {
  int first = 2 * LAST_PLACE;
  u32 lanes = 0;
  ALL if (w->live >> l & 1) {
    int kind = code[w->pc[l]].kind, rank = w->pc[l] + (kind == WHOLE_WARP || kind == BARRIER) * LAST_PLACE;
    if (rank < first) first = rank, lanes = 0;
    if (rank == first) lanes |= 1u << l;
  }
  *pc = first % LAST_PLACE;
  return lanes;
}

/* Run a warp to its next barrier, or for some steps. */
static void advance(Warp *w, const Instruction *code, int steps) {
  while (w->live && steps > 0) {
    int pc;
    u32 here = next_lanes(w, code, &pc);
    for (;; pc++) {
      const Instruction *i = code + pc;
      u32 mask = here;
      line = i->line, steps--, instructions++;
      if (i->guard >= 0) ALL mask &= ~((u32)((w->r[i->guard][l].u8 & 1) == i->negated) << l);
      if ((i->kind == WHOLE_WARP || i->kind == BARRIER) && here != w->live) fail("divergent warp", here);
      if (i->kind <= WHOLE_WARP && mask) i->run(w, mask, i->operands);
      if (i->kind <= WHOLE_WARP && here == w->live && steps > 0) continue;
      ALL if (here >> l & 1) w->pc[l] = i->kind == BRANCH && mask >> l & 1 ? i->operands[0] : pc + 1;
      if (i->kind == RETURN) w->live &= ~mask;
      if (i->kind == BARRIER && mask) {
        w->waiting = pc + 1;
        return;
      }
      break;
    }
  }
}

static void start_warp(Warp *w, const CUlaunchConfig *c, u32 program, const u64 *initial, int registers) {
  for (int i = 0; i < registers; i++) ALL w->r[i][l].u64 = initial[i];
  ALL {
    w->r[THREAD][l].u64 = w->index * 32 + l;
    w->r[LANE][l].u64 = l;
    w->r[PROGRAM_X][l].u64 = program % c->gridDimX;
    w->r[PROGRAM_Y][l].u64 = program / c->gridDimX % c->gridDimY;
    w->r[PROGRAM_Z][l].u64 = program / c->gridDimX / c->gridDimY;
    w->pc[l] = 0;
  }
  w->live = -1;
  w->pending = w->reading = 0;
  w->late = random() % 2;
}

static void pass_barrier(Warp *block, int warps) {
  for (int i = warps - 1; i >= 0; i--) {
    if (block[i].waiting != block->waiting) fail("warps at different barriers", i);
    block[i].waiting = 0;
  }
}

static void run_grid(Warp *all, const CUlaunchConfig *c, const Instruction *code, const u64 *initial,
                     int registers, const u32 *order, int programs) {
  int warps = c->blockDimX / 32, started = 0, running = 0;
  while (started < programs || running) {
    Warp *block = all + random() % RESIDENT * warps, *w = block + random() % warps;
    int live = 0, waiting = 0;
    for (int i = 0; i < warps; i++) live += block[i].live != 0, waiting += block[i].waiting != 0;
    if (!live && started < programs) {
      memset(block->shared, 0xff, shared_size);
      for (int i = 0; i < warps; i++) start_warp(block + i, c, order[started], initial, registers);
      started++, running += warps;
    } else if (live && waiting == live) {
      pass_barrier(block, warps);
    } else if (w->live && !w->waiting) {
      advance(w, code, random() % 2 ? 100000 : 1 + random() % 100);
      running -= !w->live;
    }
  }
}

int execute(const CUlaunchConfig *c, const Instruction *code, const u64 *initial, int registers,
            const u32 *order, int programs, u64 *extents, int extent_count) {
  int warps = c->blockDimX / 32, total = RESIDENT * warps, failed;
  instructions = 0;
  ranges = extents, range_count = extent_count, shared_size = c->sharedMemBytes;
  Warp *all = calloc(total, sizeof(Warp));
  for (int i = 0; i < total; i++) {
    all[i].r = malloc(registers * sizeof *all->r);
    all[i].copies = malloc(MOST_COPIES * sizeof(Copy));
    all[i].index = i % warps;
    all[i].shared = i % warps ? all[i - 1].shared : malloc(shared_size + 1);
  }
  if (!(failed = setjmp(trap))) run_grid(all, c, code, initial, registers, order, programs);
  for (int i = 0; i < total; i++) free(all[i].r), free(all[i].copies), free(i % warps ? 0 : all[i].shared);
  free(all);
  return failed ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}
