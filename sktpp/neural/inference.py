"""Running a trained encoder: each sequence once, in pieces, and then on through a simulation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sktpp._utils.arrays import Array, BoolArray, FloatArray, IntArray
from sktpp.base import Hazard, State
from sktpp.neural.average import average, mean_of
from sktpp.neural.encoders import Memory
from sktpp.neural.ensemble import Ensemble
from sktpp.neural.intensities import Tapered
from sktpp.neural.network import Readout
from sktpp.neural.numpy_hazard import ClosedFormHazard, NumpyHazard
from sktpp.neural.segments import Segments, pack
from sktpp.neural.tokens import TokenBuffer, Tokenizer, Tokens
from sktpp.process.events import Events
from sktpp.process.outlook import Outlook
from sktpp.training.batches import to_tensor

_BUDGET = 2**12
"""About so many tokens are encoded at once. This and the pieces' lengths were chosen by hand."""
_PIECE = 256
"""The length of a piece whose memory a simulation needs. Attention's cost is quadratic in it."""

_Part = tuple[IntArray, tuple[Tensor, ...]]
"""Some rows, and their states followed by the tensors of their memory."""


@dataclass(frozen=True)
class EncodedRows:
    """Some rows' states, with all else that their hazard depends on."""

    networks: Ensemble
    tokenizer: Tokenizer
    states: Tensor
    last: Tokens
    covariates: Tensor

    def hazard(self, noise: Tensor | None = None) -> Hazard:
        """Return the hazard to predict with, or with `noise` that of one draw of the latent."""
        network, device = self.networks.first, self.states.device
        readouts = self.networks.read_out(self.states, self.last, self.covariates, noise)
        hazard = average([each.hazard for each in readouts])
        scale = self.tokenizer.scale / network.pace
        fastest = None if hazard.fastest is None else hazard.fastest.cpu().numpy()
        outlook = None
        if any(each is not None for each in (network.marks, network.finish, network.remaining)):
            outlook = NeuralOutlook(self, readouts, np.arange(len(self.states)))
        if hazard.is_closed_form:
            return ClosedFormHazard(hazard, scale, device, fastest, outlook=outlook)
        limit = 1.5 * network.longest  # Training says nothing of waits much longer than its own.
        breaks = np.append([] if hazard.jumps is None else hazard.jumps.cpu().numpy(), limit)
        return NumpyHazard(Tapered(hazard, limit), scale, device, fastest, breaks, outlook)


@dataclass(frozen=True)
class NeuralOutlook(Outlook):
    """The side heads' mean answers for the positions `rows` of some encoded rows."""

    encoded: EncodedRows
    readouts: list[Readout]
    rows: IntArray

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, rows=self.rows[rows])

    def _placed(self, values: Array, dtype: torch.dtype | None = None) -> Tensor:
        return to_tensor(values, self.encoded.states.device, dtype)

    def _mean(self, answer: Callable[[Any, Readout], Tensor]) -> FloatArray:
        answers = map(answer, self.encoded.networks.members, self.readouts, strict=True)
        return mean_of(answers).cpu().numpy()

    @torch.inference_mode()
    def mark_tilts(self, classes: IntArray) -> FloatArray | None:
        if self.encoded.networks.first.marks is None:
            return None
        rows, own = self._placed(self.rows), self._placed(classes, torch.int64)
        return self._mean(lambda network, readout: network.marks(readout.for_marks[rows], own))

    @torch.inference_mode()
    def finish_chances(self, events: Events, n_earlier: IntArray) -> FloatArray | None:
        if self.encoded.networks.first.finish is None:
            return None
        rows = self._placed(self.rows)
        tokens = self.encoded.tokenizer.after(self.encoded.last, rows, events, n_earlier)

        def chances(network: Any, readout: Readout) -> Tensor:
            odds = network.finish(readout.for_waits[rows], network.embedding(tokens), tokens.types)
            return odds.sigmoid()

        return self._mean(chances)

    @torch.inference_mode()
    def remaining_chances(self, silences: FloatArray) -> FloatArray:
        rows, silent = self._placed(self.rows), self._placed(silences, torch.float32)[:, None]

        def chances(network: Any, readout: Readout) -> Tensor:
            return network.remaining(readout.for_waits[rows], silent)[:, 0].double().softmax(-1)

        return self._mean(chances)


@dataclass(frozen=True)
class NeuralState(State):
    """Encoded histories, with a memory for each member."""

    rows: EncodedRows
    memories: list[Any]
    n_records: IntArray

    @torch.inference_mode()
    def hazard(self) -> Hazard:
        return self.rows.hazard()

    def after(self, which: IntArray, gaps: FloatArray, types: IntArray, marks: FloatArray) -> Self:
        nothing = np.zeros((len(gaps), 0), np.int32)
        return self.after_events(which, Events(gaps, types, marks, nothing, nothing))

    @torch.inference_mode()
    def after_events(self, which: IntArray, events: Events) -> Self:
        rows = self.rows
        chosen = to_tensor(which, rows.states.device)
        n_earlier = self.n_records[which]
        last = rows.tokenizer.after(rows.last, chosen, events, n_earlier)
        states, memories = rows.networks.step(last, self.memories, which)
        rows = replace(rows, states=states, last=last, covariates=rows.covariates[chosen])
        return type(self)(rows, memories, n_earlier + 1)


def _find_starts(openings: IntArray, lasts: IntArray, reach: float) -> tuple[IntArray, BoolArray]:
    """Return the first token that affects each sorted row, and if it is past the row before."""
    starts = np.maximum(openings, lasts - reach).astype(np.int64)
    return starts, np.append(True, starts[1:] > lasts[:-1])


def _encode_in_pieces(
    networks: Ensemble,
    buffer: TokenBuffer,
    segments: Segments,
    length: int,
    memory: Memory | None = None,
    keeps_memory: bool = False,
) -> Iterator[tuple[Segments, BoolArray, Tensor, Memory]]:
    """Yield each unfinished segment's next piece, whether it is the last, its states and memory.

    The memory after a segment's last piece is right only if `keeps_memory`, which is slower.
    """
    is_recurrent = networks.first.encoder.reach == np.inf
    while True:
        if keeps_memory and is_recurrent:  # Longer pieces cost an LSTM no more.
            length = max(length, _BUDGET // len(segments.starts))
        piece = replace(segments, lengths=np.minimum(segments.lengths, length))
        is_last = segments.lengths <= length
        lengths = None
        if keeps_memory:
            lengths = to_tensor(piece.lengths, buffer.device)
        elif not is_last.all():
            lengths = torch.full((len(is_last),), length, device=buffer.device)
        states, memory = networks.encode(piece.tokens(buffer), memory, lengths)
        yield piece, is_last, states, memory
        if is_last.all():
            return
        rest = Segments(piece.starts + length, segments.lengths - length, piece.first_rows)
        going = np.flatnonzero(~is_last)
        segments = rest[going]
        if going[-1] == len(going) - 1:  # The longest came first, so nothing need be copied.
            memory = memory and tuple(each[: len(going)] for each in memory)
        else:
            memory = memory and _take(memory, going)


def row_states(
    networks: Ensemble, buffer: TokenBuffer, openings: IntArray, lasts: IntArray
) -> Iterator[tuple[IntArray, Tensor]]:
    """Yield the positions of some sorted rows and the encoder's state at their last tokens."""
    reach = networks.first.encoder.reach
    starts, is_fresh = _find_starts(openings, lasts, reach)
    length = 512
    if reach < np.inf:
        length = max(networks.first.encoder.window, 32)
        # Cutting a long sequence lets its segments share a batch, for an eighth more tokens.
        is_fresh[1:] |= np.diff(lasts // max(8 * reach, 1)) != 0
    segments = Segments.of(starts, lasts, np.flatnonzero(is_fresh))
    rows: list[IntArray] = []
    found: list[Tensor] = []
    for batch in pack(np.minimum(segments.lengths, length), segments.lengths, _BUDGET):
        for piece, _, states, _ in _encode_in_pieces(networks, buffer, segments[batch], length):
            served, places = piece.find_rows(lasts)
            rows.append(served)
            found.append(states.flatten(0, 1)[to_tensor(places, buffer.device)])
            if sum(map(len, rows)) >= 4 * _BUDGET:  # A hazard is faster on many rows at once.
                yield np.concatenate(rows), torch.cat(found)
                rows.clear()
                found.clear()
    if rows:
        yield np.concatenate(rows), torch.cat(found)


def row_memories(
    networks: Ensemble, buffer: TokenBuffer, openings: IntArray, lasts: IntArray
) -> tuple[Tensor, Memory]:
    """Return the state and the memory of sorted rows. Each goes on from the one before it."""
    lasts, firsts, copies = np.unique(lasts, return_index=True, return_inverse=True)
    starts, is_fresh = _find_starts(openings[firsts], lasts, networks.first.encoder.reach)
    starts = np.where(is_fresh, starts, np.roll(lasts, 1) + 1)
    segments = Segments.of(starts, lasts, np.arange(len(lasts)))

    def read(rows: IntArray, memory: Memory | None = None) -> Iterator[_Part]:
        pieces = _encode_in_pieces(networks, buffer, segments[rows], _PIECE, memory, True)
        for piece, is_last, states, memory in pieces:
            if is_last.any():
                state = states[torch.arange(len(states)), torch.from_numpy(piece.lengths - 1)]
                yield piece.first_rows[is_last], _take((state, *memory), is_last)

    fresh = np.flatnonzero(is_fresh)
    lengths = np.minimum(segments.lengths[fresh], _PIECE)
    batches = pack(lengths, lengths, _BUDGET)
    rounds = [_join([part for batch in batches for part in read(fresh[batch])])]
    has_next = np.append(~is_fresh[1:], False)
    while has_next[rounds[-1][0]].any():
        rows, tensors = rounds[-1]
        memory = _take(tensors[1:], has_next[rows])
        rounds.append(_join(list(read(rows[has_next[rows]] + 1, memory))))
    _, tensors = _join(rounds)
    if len(copies) > len(lasts):
        tensors = _take(tensors, copies)
    return tensors[0], tensors[1:]


def _take(tensors: tuple[Tensor, ...], which: IntArray | BoolArray) -> tuple[Tensor, ...]:
    return tuple(each[torch.from_numpy(which)] for each in tensors)


def _join(parts: list[_Part]) -> _Part:
    """Merge parts in the order of their rows. Attention's memories are padded on the left."""
    rows = np.sort(np.concatenate([own for own, _ in parts]))
    if np.array_equal(rows, parts[0][0]):
        return parts[0]
    places = [torch.from_numpy(np.searchsorted(rows, own)) for own, _ in parts]
    joined = []
    for tensors in zip(*(each for _, each in parts), strict=True):
        shape = max(each.shape[1:] for each in tensors)
        joined.append(tensors[0].new_zeros(len(rows), *shape))
        for own, each in zip(places, tensors, strict=True):
            right_end = [slice(shape[0] - each.shape[1], None)] if shape else []
            joined[-1][own, *right_end] = each
    return rows, tuple(joined)
