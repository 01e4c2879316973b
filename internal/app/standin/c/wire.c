#include "standin.h"

#include <stdlib.h>
#include <string.h>

bool reserve(struct buffer *b, size_t more) {
	if (!b->broken && more > b->capacity - b->size) {
		size_t capacity = 2 * b->capacity + more;
		char *data = realloc(b->data, capacity);
		if (data)
			b->data = data, b->capacity = capacity;
		b->broken = !data;
	}
	return !b->broken;
}

void put_raw(struct buffer *b, const void *data, size_t size) {
	if (size > 0 && reserve(b, size)) {
		memcpy(b->data + b->size, data, size);
		b->size += size;
	}
}

void put_int(struct buffer *b, size_t n) {
	do {
		unsigned char byte = (n & 0x7f) | (n > 0x7f ? 0x80 : 0);
		put_raw(b, &byte, 1);
		n >>= 7;
	} while (n > 0);
}

void put_string(struct buffer *b, const char *text) {
	if (!text) { // what NVRTC makes of that is for NVRTC to say
		b->broken = true;
		return;
	}
	put_int(b, strlen(text));
	put_raw(b, text, strlen(text));
}

void put_strings(struct buffer *b, size_t count, const char *const *texts) {
	put_int(b, count);
	for (size_t i = 0; i < count && !b->broken; i++)
		put_string(b, texts ? texts[i] : NULL);
}

void release(struct buffer *b) {
	free(b->data);
	*b = (struct buffer){0};
}

size_t take_int(struct span *reader) {
	size_t n = 0;
	for (int shift = 0; shift < 64 && reader->size > 0; shift += 7) {
		unsigned char byte = *reader->data++;
		reader->size--;
		n |= (size_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return n;
	}
	*reader = (struct span){0};
	return 0;
}

struct span take_bytes(struct span *reader) {
	size_t size = take_int(reader);
	if (!reader->data || size > reader->size)
		return *reader = (struct span){0};
	struct span bytes = {reader->data, size};
	reader->data += size, reader->size -= size;
	return bytes;
}

struct span take_value(struct span *reader, const char *key) {
	struct span found = {0};
	for (size_t left = take_int(reader); left > 0 && reader->data; left--) {
		struct span name = take_bytes(reader), value = take_bytes(reader);
		if (name.data && name.size == strlen(key) && memcmp(name.data, key, name.size) == 0)
			found = value;
	}
	return found;
}
