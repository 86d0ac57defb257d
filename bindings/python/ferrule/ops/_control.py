"""Tuples, control flow, effects and collectives."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ferrule._builder import XlaBuilder, XlaComputation, XlaOp, builder_of, emit, lift
from ferrule._errors import XlaRuntimeError
from ferrule._shape import Shape, require_shape
from ferrule._types import ChannelHandle
from ferrule.ops._numbers import CustomCallApiVersion, CustomCallSchedule

Groups: TypeAlias = Sequence[Sequence[int]]
Channel: TypeAlias = ChannelHandle | int

PYTHON_TARGET = "xla_python_cpu_callback"


def _each(builder: XlaBuilder, values: Sequence[object]) -> list[XlaOp]:
    return [lift(builder, value) for value in values]


def Tuple(builder: XlaBuilder, elements: Sequence[object]) -> XlaOp:
    """Several values as one."""
    return emit("Tuple", builder, _each(builder, elements))


def GetTupleElement(tuple_data: XlaOp, index: int) -> XlaOp:
    """One element of a tuple."""
    return emit("GetTupleElement", tuple_data, index)


def Call(builder: XlaBuilder, computation: XlaComputation, operands: Sequence[object]) -> XlaOp:
    """The result of a computation on these operands."""
    return emit("Call", builder, computation, _each(builder, operands))


def While(condition: XlaComputation, body: XlaComputation, init: XlaOp) -> XlaOp:
    """Replace a state by ``body`` of it, for as long as ``condition`` of it holds."""
    return emit("While", condition, body, init)


def Conditional(selector: XlaOp, /, *branches: Any, **named: Any) -> XlaOp:
    """Run one of several computations, each on its own operand.

    ``Conditional(predicate, true_operand, true_computation, false_operand, false_computation)``, or
    ``Conditional(branch_index, branch_computations, branch_operands)``, where an index that is out
    of range means the last.
    """
    choose: Any = _by_predicate if len(branches) + len(named) == 4 else _by_index
    result: XlaOp = choose(builder_of([selector]), selector, *branches, **named)
    return result


def _by_predicate(
    builder: XlaBuilder,
    predicate: XlaOp,
    true_operand: object,
    true_computation: XlaComputation,
    false_operand: object,
    false_computation: XlaComputation,
) -> XlaOp:
    on_true, on_false = _each(builder, [true_operand, false_operand])
    return emit("If", predicate, on_true, true_computation, on_false, false_computation)


def _by_index(
    builder: XlaBuilder,
    index: XlaOp,
    branch_computations: Sequence[XlaComputation],
    branch_operands: Sequence[object],
) -> XlaOp:
    if len(branch_computations) != len(branch_operands):
        raise XlaRuntimeError("INVALID_ARGUMENT: case: each branch needs one operand")
    return emit("Case", index, list(branch_computations), _each(builder, branch_operands))


def OptimizationBarrier(operand: XlaOp) -> XlaOp:
    """The operand, which a compiler may not look through."""
    return emit("OptimizationBarrier", operand)


def CreateToken(builder: XlaBuilder) -> XlaOp:
    """A token for the first effect."""
    return AfterAll(builder, [])


def AfterAll(builder: XlaBuilder, tokens: Sequence[XlaOp]) -> XlaOp:
    """A token that follows all of these."""
    return emit("AfterAll", builder, list(tokens))


def InfeedWithToken(token: XlaOp, shape: Shape, config: str = "") -> XlaOp:
    """A tuple of the next value from ``Device.transfer_to_infeed``, and a token."""
    return emit("Infeed", token, require_shape(shape))


def _with_shape(builder: XlaBuilder, value: object, shape: Shape | None) -> XlaOp:
    operand = lift(builder, value)
    if shape is not None and require_shape(shape) != operand._type:
        raise XlaRuntimeError(f"INVALID_ARGUMENT: the operand is {operand._type}, not {shape}")
    return operand


def OutfeedWithToken(
    operand: object, token: XlaOp, shape_with_layout: Shape | None = None, outfeed_config: str = ""
) -> XlaOp:
    """Queue a value for ``Device.transfer_from_outfeed``, and give a token."""
    return emit("Outfeed", _with_shape(builder_of([token]), operand, shape_with_layout), token)


def SendToHost(
    operand: object, token: XlaOp, shape_with_layout: Shape | None, handle: Channel
) -> XlaOp:
    """Hand a value to the host's end of a channel, and give a token."""
    sent = _with_shape(builder_of([token]), operand, shape_with_layout)
    return emit("SendToHost", sent, token, handle)


def RecvFromHost(token: XlaOp, shape: Shape, handle: Channel) -> XlaOp:
    """A tuple of a value from the host's end of a channel, and a token."""
    return emit("RecvFromHost", token, require_shape(shape), handle)


def CustomCall(
    builder: XlaBuilder,
    call_target_name: str | bytes,
    operands: Sequence[object],
    shape: Shape,
    opaque: bytes = b"",
    has_side_effect: bool = False,
    schedule: CustomCallSchedule = CustomCallSchedule.SCHEDULE_NONE,
    api_version: CustomCallApiVersion = CustomCallApiVersion.API_VERSION_ORIGINAL,
) -> XlaOp:
    """Call a registered function. Without a side effect, a call that is not used may be dropped."""
    name = call_target_name.decode() if isinstance(call_target_name, bytes) else call_target_name
    # A C function of another version would read an argument that it is not given.
    if api_version != CustomCallApiVersion.API_VERSION_ORIGINAL and name != PYTHON_TARGET:
        raise XlaRuntimeError(
            f"UNIMPLEMENTED: custom_call: {name} must have API_VERSION_ORIGINAL, with no status"
        )
    values, result = _each(builder, operands), require_shape(shape)
    return emit("CustomCall", builder, name, values, result, opaque, has_side_effect)


def CustomCallWithLayout(
    builder: XlaBuilder,
    call_target_name: str | bytes,
    operands: Sequence[object],
    shape_with_layout: Shape,
    operand_shapes_with_layout: Sequence[Shape],
    opaque: bytes = b"",
    has_side_effect: bool = False,
    schedule: CustomCallSchedule = CustomCallSchedule.SCHEDULE_NONE,
    api_version: CustomCallApiVersion = CustomCallApiVersion.API_VERSION_ORIGINAL,
) -> XlaOp:
    """Like ``CustomCall``, with the operands checked against these shapes."""
    pairs = zip(operands, operand_shapes_with_layout, strict=True)
    values = [_with_shape(builder, value, shape) for value, shape in pairs]
    options = opaque, has_side_effect, schedule, api_version
    return CustomCall(builder, call_target_name, values, shape_with_layout, *options)


def ReplicaId(builder: XlaBuilder) -> XlaOp:
    """The number of the replica that runs this, as a uint32."""
    return emit("ReplicaId", builder)


def PartitionId(builder: XlaBuilder) -> XlaOp:
    """The number of the partition that runs this, as a uint32."""
    return emit("PartitionId", builder)


def _groups(groups: Groups | None, channel: Channel | None, is_global: Any = None) -> Any:
    """Takes lists of ids, or XLA's ReplicaGroup objects."""
    ids = [getattr(group, "replica_ids", group) for group in (() if groups is None else groups)]
    return ids, channel is not None, bool(is_global)


def AllReduce(
    operand: XlaOp,
    computation: XlaComputation,
    replica_groups: Groups = (),
    channel_id: Channel | None = None,
    shape_with_layout: Shape | None = None,
    use_global_device_ids: bool | None = None,
) -> XlaOp:
    """The operands of a group of replicas, combined. With no groups, all are one."""
    groups = _groups(replica_groups, channel_id, use_global_device_ids)
    return emit("AllReduce", operand, computation, groups)


def CrossReplicaSum(operand: XlaOp, replica_groups: Groups = ()) -> XlaOp:
    """The sum of the group's operands."""
    return emit("CrossReplicaSum", operand, _groups(replica_groups, None))


def AllGather(
    operand: XlaOp,
    all_gather_dimension: int,
    shard_count: int,
    replica_groups: Groups = (),
    channel_id: Channel | None = None,
    shape_with_layout: Shape | None = None,
    use_global_device_ids: bool | None = None,
) -> XlaOp:
    """The group's operands, of which there are ``shard_count``, joined along an axis."""
    groups = _groups(replica_groups, channel_id, use_global_device_ids)
    return emit("AllGather", operand, all_gather_dimension, shard_count, groups)


def ReduceScatter(
    operand: XlaOp,
    computation: XlaComputation,
    scatter_dimension: int,
    shard_count: int,
    replica_groups: Groups = (),
    channel_id: Channel | None = None,
    layout: object = None,
    use_global_device_ids: bool | None = None,
) -> XlaOp:
    """This device's part, along an axis, of the group's operands combined."""
    groups = _groups(replica_groups, channel_id, use_global_device_ids)
    return emit("ReduceScatter", operand, computation, scatter_dimension, shard_count, groups)


def AllToAll(
    operand: XlaOp,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    replica_groups: Groups = (),
    layout: object = None,
    channel_id: Channel | None = None,
) -> XlaOp:
    """Split along one axis, send a part to each device, and join what comes along another."""
    groups = _groups(replica_groups, channel_id)
    return emit("AllToAll", operand, split_dimension, concat_dimension, split_count, groups)


def CollectivePermute(
    operand: XlaOp, source_target_pairs: Groups, channel_id: Channel | None = None
) -> XlaOp:
    """The operand of the device that has this one as its target, or else zeros."""
    return emit("CollectivePermute", operand, _groups(source_target_pairs, channel_id))


def CollectiveBroadcast(
    operand: XlaOp, replica_groups: Groups = (), channel_id: Channel | None = None
) -> XlaOp:
    """The operand of the group's first device."""
    return emit("CollectiveBroadcast", operand, _groups(replica_groups, channel_id))


def CollectiveReduce(
    operand: XlaOp,
    computation: XlaComputation,
    replica_groups: Groups = (),
    channel_id: Channel | None = None,
) -> XlaOp:
    """On the group's first device, the group's operands combined."""
    return emit("CollectiveReduce", operand, computation, _groups(replica_groups, channel_id))
