"""A small, fast runtime for StableHLO."""

from ferrule import distributed as distributed
from ferrule import rpc as rpc
from ferrule._coordination import DistributedRuntimeClient as DistributedRuntimeClient
from ferrule._coordination import DistributedRuntimeService as DistributedRuntimeService
from ferrule._coordination import PreemptionSyncManager as PreemptionSyncManager
from ferrule._coordination import create_preemption_sync_manager as create_preemption_sync_manager
from ferrule._coordination import get_distributed_runtime_client as get_distributed_runtime_client
from ferrule._coordination import get_distributed_runtime_service as get_distributed_runtime_service
from ferrule._errors import XlaRuntimeError as XlaRuntimeError
from ferrule._native import Buffer as Buffer
from ferrule._native import Client as Client
from ferrule._native import Device as Device
from ferrule._native import Executable as Executable
from ferrule._native import GpuDevice as GpuDevice
from ferrule._native import Token as Token
from ferrule._native import __version__ as __version__
from ferrule._native import buffer_to_dlpack_managed_tensor as buffer_to_dlpack_managed_tensor
from ferrule._native import collect_garbage as collect_garbage
from ferrule._native import dlpack_managed_tensor_to_buffer as dlpack_managed_tensor_to_buffer
from ferrule._native import from_dlpack as from_dlpack
from ferrule._native import get_cpu_client as get_cpu_client
from ferrule._native import get_gpu_client as get_gpu_client
from ferrule._native import get_interpreter_client as get_interpreter_client
from ferrule._native import is_optimized_build as is_optimized_build
from ferrule._types import CompiledMemoryStats as CompiledMemoryStats
from ferrule._types import CompileOptions as CompileOptions
from ferrule._types import GpuAllocatorConfig as GpuAllocatorConfig
from ferrule._types import HostBufferSemantics as HostBufferSemantics
from ferrule._types import PrimitiveType as PrimitiveType
from ferrule._types import ShardedToken as ShardedToken
from ferrule._types import bfloat16_dtype as bfloat16_dtype

get_tfrt_cpu_client = get_cpu_client
