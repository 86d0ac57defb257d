// Makes ferrule's own plugin look like another vendor's, as the macros say:
//   REAL      the path of the library that does the work
//   PLATFORM  its name; a "tpu" has coordinates, and memory that the host cannot address
//   MAJOR, MINOR, SLOTS  its version, and how many functions its table has
//   NO_TABLE  GetPjrtApi gives null
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef void *(*Function)(void *);
#define HEADER size_t struct_size; void *extension_start

typedef struct {
  HEADER;
  struct { HEADER; int major, minor; } version;
  Function slots[200];
} Api;

typedef struct {
  HEADER;
  const char *name;
  size_t name_size;
  enum { STRING, INT64, INT64_LIST, FLOAT, BOOL } type;
  union { const char *string; int64_t int64; const int64_t *list; float real; bool flag; };
  size_t size;
} NamedValue;

enum {
  INITIALIZE = 3, CLIENT_CREATE = 10, PLATFORM_NAME = 12, DESCRIPTION_ID = 23,
  DESCRIPTION_ATTRIBUTES = 25, BUFFER_IS_ON_CPU = 71,
};

static Api real, api;

// What a test reads back.
int initializations;
char last_options[1000];

static void *initialize(void *args) {
  initializations++;
  return real.slots[INITIALIZE](args);
}

// Notes every option, and passes on only the number of devices.
static void *create(void *raw) {
  struct { HEADER; const NamedValue *options; size_t count; } *args = raw;
  const NamedValue *all = args->options;
  size_t count = args->count;
  char *end = last_options;
  *end = 0;
  args->count = 0;
  for (const NamedValue *it = all; it < all + count; it++) {
    end += sprintf(end, "%.*s=", (int)it->name_size, it->name);
    if (it->type == STRING) end += sprintf(end, "'%.*s'", (int)it->size, it->string);
    if (it->type == INT64) end += sprintf(end, "%ld", it->int64);
    if (it->type == FLOAT) end += sprintf(end, "%.1f", it->real);
    if (it->type == BOOL) end += sprintf(end, it->flag ? "true" : "false");
    for (size_t i = 0; it->type == INT64_LIST && i < it->size; i++)
      end += sprintf(end, "%ld,", it->list[i]);
    end += sprintf(end, " ");
    if (it->name_size == 11 && !memcmp(it->name, "num_devices", 11))
      args->options = it, args->count = 1;
  }
  return real.slots[CLIENT_CREATE](args);
}

static void *platform_name(void *raw) {
  struct { HEADER; void *client; const char *name; size_t size; } *args = raw;
  args->name = PLATFORM, args->size = strlen(PLATFORM);
  return NULL;
}

static void *attributes(void *raw) {
  static int64_t coords[8][3];
  static NamedValue values[8][2];
  struct { HEADER; void *description; size_t count; const NamedValue *values; } *args = raw;
  struct { HEADER; void *description; int id; } ask = {sizeof ask, NULL, args->description};
  real.slots[DESCRIPTION_ID](&ask);
  coords[ask.id][0] = ask.id / 2;
  NamedValue *own = values[ask.id];
  own[0] = (NamedValue){sizeof *own, NULL, "coords", 6, INT64_LIST, {.list = coords[ask.id]}, 3};
  own[1] = (NamedValue){sizeof *own, NULL, "core_on_chip", 12, INT64, {.int64 = ask.id % 2}, 1};
  args->values = own, args->count = 2;
  return NULL;
}

static void *is_on_cpu(void *raw) {
  ((struct { HEADER; void *buffer; bool answer; } *)raw)->answer = false;
  return NULL;
}

const Api *GetPjrtApi(void) {
#ifdef NO_TABLE
  return NULL;
#endif
  const Api *(*get)(void) = dlsym(dlopen(REAL, RTLD_NOW), "GetPjrtApi");
  memcpy(&real, get(), get()->struct_size);
  api = real;
  api.slots[INITIALIZE] = initialize;
  api.slots[CLIENT_CREATE] = create;
  api.slots[PLATFORM_NAME] = platform_name;
  api.slots[DESCRIPTION_ATTRIBUTES] = attributes;
  if (strcmp(PLATFORM, "cpu")) api.slots[BUFFER_IS_ON_CPU] = is_on_cpu;
  api.version.major = MAJOR, api.version.minor = MINOR;
  api.struct_size = (char *)&api.slots[SLOTS] - (char *)&api;
  // Whatever follows a table is not its functions, and calling it would crash.
  memset(&api.slots[SLOTS], 0xee, sizeof api - api.struct_size);
  return &api;
}
