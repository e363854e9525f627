"""Checks a LiteRT model against the allowlist, and places the guards that keep each operator inside its domain.

A bound on each tensor's magnitude is propagated from the inputs. A tensor gets a guard only where the bound does not
prove the domain, so a shallow dense network has a single guard, on its input.
"""

import math

import numpy as np

from model_registry.savedmodel.compiling import NotCompiled
from model_registry.savedmodel.flatbuffer import LiteModel, LiteOperator, LiteTensor
from model_registry.savedmodel.guards import Domain, Guard
from model_registry.savedmodel.litert_allowlist import (
    LITERT_OPERATORS,
    MAX_MAGNITUDE,
    NOT_EMPTY,
    NOT_SUBNORMAL,
    SHORTENING_OPERATORS,
    SINGULAR_OPERANDS,
    ZERO_PRESERVING_OPERATORS,
    OperatorRule,
)

OPERAND_LIMITS = (math.inf, 1e20, 1e12)
"""An arithmetic operator's operands are held to the first of these under which it cannot overflow."""


def plan_guards(model: LiteModel) -> list[Guard]:
    """Return the guards in the order in which to check them. Raise `NotCompiled` for an unsupported operator."""
    operators = list(model.iter_operators())
    if unlisted := {operator.name for operator in operators} - LITERT_OPERATORS.keys():
        raise NotCompiled(f"it converts to operators that are not on the allowlist: {', '.join(sorted(unlisted))}")
    _check_gelu_tails(operators)
    analysis = _RangeAnalysis(model)
    for operator in operators:
        analysis.visit_operator(operator)
    # A bad index stops a call, so only the tensors that indexes are computed from are certain to be valid then.
    index_sources = {guard.tensor_index for guard in analysis.guards if guard.is_index}
    for operator in reversed(operators):
        if any(tensor.index in index_sources for tensor in operator.outputs):
            index_sources.update(tensor.index for tensor in operator.inputs.values())
    return sorted(analysis.guards, key=lambda guard: guard.tensor_index not in index_sources)


def _check_gelu_tails(operators: list[LiteOperator]) -> None:
    tail_indexes: set[int] = set()
    for operator in operators:
        operands = {operand for operand, tensor in operator.inputs.items() if tensor.index in tail_indexes}
        if SINGULAR_OPERANDS.get(operator.name) in operands:
            raise NotCompiled(f"its {operator.name} magnifies the rounding error of a GELU near zero")
        if operator.name == "GELU" or (operands and operator.name in ZERO_PRESERVING_OPERATORS):
            tail_indexes.update(tensor.index for tensor in operator.outputs)


class _RangeAnalysis:
    def __init__(self, model: LiteModel) -> None:
        self.guards: list[Guard] = []
        self._guarded: set[tuple[int, Domain]] = set()
        self._bounds: dict[int, float] = {}
        self._value_dependent = set(model.input_indexes)
        self._takes_sequences = model.takes_sequences

    def visit_operator(self, operator: LiteOperator) -> None:
        rule = LITERT_OPERATORS[operator.name]
        data_operands = operator.inputs if rule.data_operands is None else rule.data_operands
        self._track_value_dependence(operator, set(data_operands))
        for operand, domains in rule.domains.items():
            for domain in domains if operator.inputs[operand].is_float else ():
                self._require_domain(operator, operator.inputs[operand], domain)
        match operator.name:
            case "CAST":
                self._visit_cast(operator)
            case "GATHER":
                self._visit_gather(operator)
            case "ONE_HOT":
                # The kernel truncates an int64 index to 32 bits.
                self._require_domain(operator, operator.inputs[0], Domain(low=-(2**31), high=2**31))
            case "STRIDED_SLICE" if self._takes_sequences:
                self._visit_sequence_slice(operator)
            case "FLOOR_DIV" | "FLOOR_MOD":
                self._visit_integer_division(operator)
        tensors = [operator.inputs[operand] for operand in data_operands if operand in operator.inputs]
        if rule.is_arithmetic and any(tensor.is_float for tensor in tensors):
            self._prevent_overflow(operator, rule, tensors)
        for output in operator.outputs:
            if output.is_float:
                self._bounds[output.index] = rule.get_bound([self._get_bound(tensor) for tensor in tensors], operator)
            if self._takes_sequences and operator.name in SHORTENING_OPERATORS and -1 in output.shape:
                self._require_domain(operator, output, NOT_EMPTY)

    def _track_value_dependence(self, operator: LiteOperator, data_operands: set[int]) -> None:
        dependent = {operand for operand, tensor in operator.inputs.items() if tensor.index in self._value_dependent}
        if dependent - data_operands:
            raise NotCompiled(f"a shape, axis or divisor of its {operator.name} depends on a row's values")
        if dependent and operator.name != "SHAPE":
            self._value_dependent.update(tensor.index for tensor in operator.outputs)

    def _visit_cast(self, operator: LiteOperator) -> None:
        source, target = operator.inputs[0], operator.outputs[0]
        if not source.is_float:
            return
        if target.dtype == "bool":
            self._require_domain(operator, source, NOT_SUBNORMAL)
        elif not target.is_float:
            # LiteRT saturates where TensorFlow gives the smallest integer.
            limit = 0.999 * np.iinfo(target.dtype).max
            self._require_domain(operator, source, Domain(low=-limit, high=limit))

    def _visit_gather(self, operator: LiteOperator) -> None:
        """LiteRT checks an index only against the whole tensor's size, so it may read a neighbouring row."""
        shape = operator.inputs[0].shape
        if not shape or (size := shape[operator.read_options("GatherOptions").Axis()]) < 0:
            raise NotCompiled("its GATHER indexes a dimension of dynamic size")
        self._require_domain(operator, operator.inputs[1], Domain(low=0, high=size - 1))

    def _visit_sequence_slice(self, operator: LiteOperator) -> None:
        """For `x[:, 5]` of a shorter sequence, LiteRT reads out of bounds where TensorFlow raises."""
        options = operator.read_options("StridedSliceOptions")
        shape, begin = operator.inputs[0].shape, operator.inputs[1]
        if not options.ShrinkAxisMask() or (shape and -1 not in shape):
            return
        if shape and begin.data is not None and not (options.EllipsisMask() or options.NewAxisMask()):
            dynamic_indexes = {
                index
                for axis, (size, index) in enumerate(zip(shape, begin.get_values().tolist(), strict=False))
                if size < 0 and options.ShrinkAxisMask() >> axis & 1
            }
            if dynamic_indexes <= {0, -1}:
                return
        raise NotCompiled("its STRIDED_SLICE takes an index that a short sequence lacks")

    def _visit_integer_division(self, operator: LiteOperator) -> None:
        """A guard is checked after the call, which is too late for a division that traps."""
        divisor = operator.inputs[1]
        if divisor.is_float or divisor.data is None or divisor.get_values().min() <= 0:
            raise NotCompiled(f"the divisor of its {operator.name} is not a positive integer constant")

    def _prevent_overflow(self, operator: LiteOperator, rule: OperatorRule, tensors: list[LiteTensor]) -> None:
        for limit in OPERAND_LIMITS:
            bounds = [min(self._get_bound(tensor), limit if tensor.data is None else math.inf) for tensor in tensors]
            if max(bounds) <= MAX_MAGNITUDE and rule.get_bound(bounds, operator) <= MAX_MAGNITUDE:
                for tensor, bound in zip(tensors, bounds, strict=True):
                    if bound < self._get_bound(tensor):
                        self._require_domain(operator, tensor, Domain(low=-bound, high=bound))
                return
        raise NotCompiled(f"its {operator.name} may overflow on operands of {OPERAND_LIMITS[-1]:g}")

    def _require_domain(self, operator: LiteOperator, tensor: LiteTensor, domain: Domain) -> None:
        if tensor.data is not None:
            if not domain.contains(tensor.get_values()):
                raise NotCompiled(f"its {operator.name} needs each {domain}, which a constant operand violates")
            return
        bound = self._get_bound(tensor)
        is_proven = domain.measure == "value" and domain.low <= -bound and bound <= domain.high
        if not is_proven and (tensor.index, domain) not in self._guarded:
            self._guarded.add((tensor.index, domain))
            is_index = operator.name == "GATHER"
            self.guards.append(
                Guard(tensor_index=tensor.index, operator=operator.name, domain=domain, is_index=is_index)
            )
        self._bounds[tensor.index] = min(bound, max(-domain.low, domain.high))

    def _get_bound(self, tensor: LiteTensor) -> float:
        if tensor.index not in self._bounds:
            self._bounds[tensor.index] = tensor.get_max_magnitude()
        return self._bounds[tensor.index]
