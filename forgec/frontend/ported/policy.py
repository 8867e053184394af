"""The policy of a kernel with `ported=True`: every difference between numba-cuda's meanings and Python's."""

from __future__ import annotations

from forgec.frontend.builder import Builder
from forgec.frontend.policy import Policy
from forgec.frontend.ported import freezing, records, whole_arrays, widening
from forgec.frontend.semantics import arrays
from forgec.frontend.values import AbstractValue, ArrayView, BoundFunction, Static, number_type


class NumbaPolicy(Policy[Builder]):
    uses_annotations = False
    keeps_flag_classes = False
    refuses_uncalled = False
    checks_values = False
    merges_none = True
    merges_address_spaces = True
    wraps_integers = True
    has_static_arrays = True

    assign_array = staticmethod(whole_arrays.assign)
    read = staticmethod(freezing.read)
    call = staticmethod(widening.call)
    operands = staticmethod(widening.operands)
    compared = staticmethod(widening.compared)
    wrapped = staticmethod(widening.wrapped)
    merged_type = staticmethod(widening.merged_type)
    reference = staticmethod(records.reference)
    referent = staticmethod(records.referent)

    def attribute(self, b: Builder, value: AbstractValue, name: str) -> AbstractValue | None:
        if isinstance(value, ArrayView):
            if name in getattr(value.element, "names", ()):
                return arrays.index(b, value, Static(name))
            for function in whole_arrays.REDUCTIONS:
                if function.__name__ == name:
                    return BoundFunction(Static(whole_arrays.reduce), [Static(function), value])
        # A captured member of an enumeration has been replaced by its value already.
        return value if name == "value" and number_type(value) else None


NUMBA = NumbaPolicy()
