// Computes 2x + y on a PJRT plugin. docs/jax.md says how to build the library and this.
//
//     saxpy path/to/libferrule_pjrt_plugin.so

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt_c_api.h"

static char program_text[] =
    "func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {\n"
    "  %two = stablehlo.constant dense<2.0> : tensor<4xf32>\n"
    "  %scaled = stablehlo.multiply %two, %x : tensor<4xf32>\n"
    "  %sum = stablehlo.add %scaled, %y : tensor<4xf32>\n"
    "  return %sum : tensor<4xf32>\n"
    "}\n";

static const PJRT_Api *api;

static void check(const char *name, PJRT_Error *error) {
  if (!error) return;
  PJRT_Error_Message_Args args = {PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  api->PJRT_Error_Message(&args);
  fprintf(stderr, "%s: %.*s\n", name, (int)args.message_size, args.message);
  exit(1);
}

// Declares the arguments of one function, and calls it. Its outputs are left in `args`.
#define CALL(args, name, ...)                                              \
  PJRT_##name##_Args args = {PJRT_##name##_Args_STRUCT_SIZE, __VA_ARGS__}; \
  check(#name, api->PJRT_##name(&args))

static void await(PJRT_Event *event) {
  CALL(wait, Event_Await, .event = event);
  CALL(destroy, Event_Destroy, .event = event);
}

static PJRT_Buffer *upload(PJRT_Client *client, PJRT_Device *device, const float values[4]) {
  CALL(put, Client_BufferFromHostBuffer, .client = client, .device = device, .data = values,
       .type = PJRT_Buffer_Type_F32, .dims = (int64_t[]){4}, .num_dims = 1);
  await(put.done_with_host_buffer);
  return put.buffer;
}

int main(int argc, char **argv) {
  void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  const PJRT_Api *(*get_api)(void) = library ? dlsym(library, "GetPjrtApi") : NULL;
  if (!get_api) {
    fprintf(stderr, "%s\n", argc == 2 ? dlerror() : "usage: saxpy PLUGIN");
    return 2;
  }
  api = get_api();
  CALL(initialize, Plugin_Initialize);
  CALL(create, Client_Create);
  PJRT_Client *client = create.client;
  CALL(platform, Client_PlatformName, .client = client);
  CALL(devices, Client_AddressableDevices, .client = client);

  PJRT_Program program = {PJRT_Program_STRUCT_SIZE, .code = program_text,
                          .code_size = strlen(program_text), .format = "mlir", .format_size = 4};
  CALL(compile, Client_Compile, .client = client, .program = &program);

  PJRT_Device *device = devices.addressable_devices[0];
  PJRT_Buffer *buffers[3] = {upload(client, device, (float[]){1, 2, 3, 4}),
                             upload(client, device, (float[]){10, 20, 30, 40})};
  PJRT_ExecuteOptions options = {PJRT_ExecuteOptions_STRUCT_SIZE};
  CALL(execute, LoadedExecutable_Execute, .executable = compile.executable, .options = &options,
       .num_devices = 1, .num_args = 2, .argument_lists = (PJRT_Buffer *const *[]){buffers},
       .output_lists = (PJRT_Buffer **[]){&buffers[2]});

  float sum[4];
  CALL(get, Buffer_ToHostBuffer, .src = buffers[2], .dst = sum, .dst_size = sizeof sum);
  await(get.event);
  printf("%.*s: %g %g %g %g\n", (int)platform.platform_name_size, platform.platform_name, sum[0],
         sum[1], sum[2], sum[3]);

  for (int i = 0; i < 3; i++) {
    CALL(destroy, Buffer_Destroy, .buffer = buffers[i]);
  }
  CALL(unload, LoadedExecutable_Destroy, .executable = compile.executable);
  CALL(close, Client_Destroy, .client = client);
  return 0;
}
