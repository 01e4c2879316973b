// Streams and events. Work runs at the last moment that CUDA allows: when
// something waits for it. A missing wait therefore always gives wrong bytes.
#include "fake.h"
#include <time.h>

struct CUevent_st {
  struct handle handle;
  CUstream stream;
  uint64_t position;
  double reached_ms;
  CUgraph capture; // in which it was recorded, or NULL
  uint64_t seen[MAX_MEMBERS];
};

static struct handle *streams, *events;

CUstream resolve(CUstream s) {
  if (!s) return &current->legacy;
  return is_live(streams, s) && s->handle.context == current ? s : NULL;
}

static void advance(CUstream s, uint64_t position) {
  while (s->done < position) {
    struct op *op = s->first;
    s->first = op->next;
    CUresult *fault = &s->handle.context->fault;
    if (!*fault) *fault = op->run(op);
    s->done++;
    free(op->owned);
    free(op);
  }
}

static CUresult run_until(CUstream s, uint64_t position) {
  if (s->done < position) {
    expose_memory(true);
    advance(s, position);
    expose_memory(false);
  }
  return s->handle.context->fault;
}

// poll says "not ready" the first time that it is asked about some work.
static CUresult poll(CUstream s, uint64_t position) {
  if (s->done < position && (stalled || s->polled < position)) {
    if (s->polled < position) s->polled = position;
    return CUDA_ERROR_NOT_READY;
  }
  return run_until(s, position);
}

static void append(CUstream s, struct op op) {
  struct op *added = memcpy(malloc(sizeof op), &op, sizeof op);
  *(s->first ? &s->last->next : &s->first) = added;
  s->last = added;
  s->queued++;
}

static CUresult run_wait(struct op *op) {
  CUstream other = op->src, self = op->dst;
  advance(other, op->size);
  return self->handle.context->fault; // which the other's work may have set
}

static void follow(CUstream s, CUstream other, uint64_t position) {
  if (other->done < position) append(s, (struct op){.run = run_wait, .dst = s, .src = other, .size = position});
}

// take_turns orders the default stream and the blocking streams among each other.
static void take_turns(CUstream s) {
  CUstream legacy = &current->legacy;
  if (s->blocking) follow(s, legacy, legacy->queued);
  for (struct handle *h = streams; s == legacy && h; h = h->next) {
    CUstream other = (CUstream)h;
    if (h->context == current && other->blocking) follow(s, other, other->queued);
  }
}

CUresult enqueue(CUstream s, struct op op) {
  if (s->capture) return capture(s, op), CUDA_SUCCESS;
  TRY(forbid_capture(s));
  take_turns(s);
  append(s, op);
  return CUDA_SUCCESS;
}

// finish runs a stream to its end, or with NULL all those of the context.
CUresult finish(CUstream s) {
  if (s) return run_until(s, s->queued);
  for (struct handle *h = streams; h; h = h->next)
    if (h->context == current) finish((CUstream)h);
  return finish(&current->legacy);
}

CUresult cuCtxSynchronize(void) {
  ENTER(CONTEXT);
  TRY(forbid_capture(NULL));
  return finish(NULL);
}

CUresult cuStreamCreate(CUstream *s, unsigned flags) {
  ENTER(CONTEXT);
  CHECK(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
  *s = new_handle(&streams, sizeof **s);
  (*s)->blocking = flags != CU_STREAM_NON_BLOCKING;
  counts.streams++;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream s) {
  ENTER(CONTEXT);
  CHECK(s && resolve(s), INVALID_HANDLE);
  s->handle.destroyed = true;
  counts.streams--;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream s) {
  ENTER(CONTEXT);
  CHECK(s = resolve(s), INVALID_HANDLE);
  TRY(forbid_capture(s));
  if (s == &current->legacy) take_turns(s);
  return finish(s);
}

CUresult cuStreamQuery(CUstream s) {
  ENTER(CONTEXT);
  CHECK(s = resolve(s), INVALID_HANDLE);
  TRY(forbid_capture(s));
  if (s == &current->legacy && s->done == s->queued) take_turns(s);
  return poll(s, s->queued);
}

CUresult cuStreamWaitEvent(CUstream s, CUevent e, unsigned flags) {
  ENTER(CONTEXT);
  CHECK((s = resolve(s)) && is_live(events, e), INVALID_HANDLE);
  if (s->capture || e->capture) return capture_wait(s, e->capture, e->seen);
  if (e->stream) follow(s, e->stream, e->position);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *e, unsigned flags) {
  ENTER(CONTEXT);
  *e = new_handle(&events, sizeof **e);
  counts.events++;
  return CUDA_SUCCESS;
}

#define ENTER_EVENT(e) ENTER(CONTEXT); CHECK(is_live(events, e) && e->handle.context == current, INVALID_HANDLE)

CUresult cuEventDestroy(CUevent e) {
  ENTER_EVENT(e);
  e->handle.destroyed = true;
  counts.events--;
  return CUDA_SUCCESS;
}

static CUresult run_record(struct op *op) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  ((CUevent)op->dst)->reached_ms = atoi(setting("exactclock")) ? slept_ms : now.tv_sec * 1e3 + now.tv_nsec / 1e6;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent e, CUstream s) {
  ENTER_EVENT(e);
  CHECK(s = resolve(s), INVALID_HANDLE);
  e->capture = s->capture;
  memcpy(e->seen, s->seen, sizeof e->seen);
  if (s->capture) return CUDA_SUCCESS;
  TRY(enqueue(s, (struct op){.run = run_record, .dst = e}));
  e->stream = s;
  e->position = s->queued;
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent e) {
  ENTER_EVENT(e);
  CHECK(!e->capture, CAPTURED_EVENT);
  return e->stream ? run_until(e->stream, e->position) : CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent e) {
  ENTER_EVENT(e);
  CHECK(!e->capture, CAPTURED_EVENT);
  return e->stream ? poll(e->stream, e->position) : CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
  ENTER_EVENT(end);
  CHECK(is_live(events, start) && start->stream && end->stream, INVALID_HANDLE);
  CHECK(start->stream->done >= start->position && end->stream->done >= end->position, NOT_READY);
  *ms = end->reached_ms - start->reached_ms;
  return CUDA_SUCCESS;
}
