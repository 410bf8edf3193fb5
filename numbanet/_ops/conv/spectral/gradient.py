"""The filter gradient in a basis: at each point, dw = Σ x·conj(dy) over the tiles; then one synthesis per filter."""

from typing import Any, NamedTuple

from ...._core.dispatch import Recipe, offer_helpers
from ...._core.windows import ceil_div
from ...._primitives.product.costs import cache_penalty, halvings, panel_blocks, product_cycles
from ...._primitives.product.sinks import Sink, adding_sink, plain_sink
from ...._primitives.product.tile import Left, Right, multiply, panel_width
from ...._runtime.jit import In, Kernel, Out, Written, kernel, routine
from ...._simd import Pointer, lanes
from ..filter_gradient.shares import Share, Shares, share_at, shared_recipe, whole_shares, write_share
from ..problems import FilterGradient, Four
from ..staging import box_at, dense_steps, volume
from .bases import (
    Analyser,
    Basis,
    Spectrum,
    analyse_box,
    analysis_cycles,
    new_analyser,
    new_spectrum,
    spectrum_at,
    tile_counts,
    with_rows,
)
from .gradient_guard import guarded
from .passes import emit_analysis, pass_tiling, passes_cycles, spectra_bytes

_MOST_TILES, _MOST_POINTS = 64, 8192  # of a box; the latter of all its tiles together
_MOST_BLOCK = 128  # channels or filters of one task
_SYNTHESIS_CHANNELS = 8  # of a task that only synthesises
_FUSED_SLOWDOWN, _PASS_SLOWDOWN = 1.1, 1.15  # of the tile, on the spectra of a box and on whole ones
_POINT_CYCLES = 80  # to start the product at a point


class Domain(NamedTuple):
    points: int
    parts: int
    kernel: Four
    to_dw: Any


@routine
def _correlate_points(x: Spectrum, dy: Spectrum, dw: Spectrum, points: int, parts: int, shape: Any, adds: bool) -> None:
    """`shape` is (channels, tiles, filters)."""
    # Whole vectors, since the synthesis computes on every lane, and stale bits there may be slow subnormal numbers.
    columns = shape[2] + -shape[2] % lanes(dy.data)
    for point in range(points):
        right = Right(dy.data + point * dy.point_step, columns, dy.pitch, panel_width(dy.data))
        for part in range(parts):
            left = Left(
                x.data + point * x.point_step + part * x.part_step, 1, shape[0], 0, 1, parts * shape[1], x.pitch
            )
            multiply(left, right, adding_sink(dw.data + point * dw.point_step + part * dw.part_step, adds), dw.pitch)


@routine
def _synthesise_share(dw: Spectrum, domain: Domain, shares: Shares, share: Share, sink: Sink, sums: Pointer) -> None:
    transform, steps = domain.to_dw, dense_steps(domain.kernel, share.filters)
    for channel in range(share.channels):
        place = plain_sink(sums + channel * steps[0])
        transform.apply(transform, spectrum_at(dw, channel, 0), share.filters, place, steps, domain.kernel)
    write_share(sums, share.filters, share, sink, shares.w)


class Stages(NamedTuple):
    of_x: Analyser
    of_dy: Analyser
    x: Spectrum
    dy: Spectrum
    dw: Spectrum


@kernel
def fused_gradient(
    task: int,
    x: In,
    dy: In,
    sink: Written[Sink],
    shares: Shares,
    domain: Written[Domain],
    stages: Written[Stages],
    sums: Out,
) -> None:
    share = share_at(shares, task)
    for index in range(share.first_box, share.stop_box):
        box = box_at(shares.boxes, index)
        tiles = volume(tile_counts(box.size, stages.of_x.tile))
        inputs, gradients = with_rows(stages.x, tiles), with_rows(stages.dy, tiles)
        analyse_box(stages.of_x, x, share.group * shares.channels + share.channel, share.channels, box, inputs)
        analyse_box(stages.of_dy, dy, share.group * shares.filters + share.filter, share.filters, box, gradients)
        shape = share.channels, tiles, share.filters
        _correlate_points(inputs, gradients, stages.dw, domain.points, domain.parts, shape, index > share.first_box)
    _synthesise_share(stages.dw, domain, shares, share, sink, sums)


@kernel
def gradient_product_pass(task: int, x: Spectrum, dy: Spectrum, dw: Written[Spectrum], parts: int, shape: Any) -> None:
    """A task is one point of one group."""
    inputs, gradients = spectrum_at(x, 0, task * x.point_step), spectrum_at(dy, 0, task * dy.point_step)
    _correlate_points(inputs, gradients, spectrum_at(dw, 0, task * dw.point_step), 1, parts, shape, False)


@kernel
def gradient_synthesis_pass(
    task: int, dw: Spectrum, sink: Written[Sink], shares: Shares, domain: Written[Domain], sums: Out
) -> None:
    share = share_at(shares, task)
    corner = spectrum_at(dw, share.channel, share.group * domain.points * dw.point_step + share.filter)
    _synthesise_share(corner, domain, shares, share, sink, sums)


offer_helpers("transform", gradient_synthesis_pass)


def _sums(problem: FilterGradient, shares: Shares) -> Any:
    return problem.program.scratch(
        shares.channel_block * problem.taps * shares.filter_block + problem.lanes, problem.dtype
    )


def _dw_bytes(problem: FilterGradient, basis: Basis, channels: int, filters: int) -> int:
    return basis.points * basis.parts * channels * filters * problem.dtype.itemsize


def _synthesis_cycles(problem: FilterGradient, basis: Basis, channels: int, filters: int) -> float:
    return channels * ceil_div(filters, problem.lanes) * basis.cycles


def fused_gradient_in(problem: FilterGradient, basis: Basis, kernel: Kernel) -> Recipe:
    program, dtype = problem.program, problem.dtype

    def box_cycles(shares: Shares) -> float:
        boxes, channels, filters = shares.boxes, shares.channel_block, shares.filter_block
        rows = basis.parts * ceil_div(basis.tiles(problem.outputs), boxes.total)
        product = (
            basis.points
            * basis.parts
            * (product_cycles(channels, rows, filters, dtype) * _FUSED_SLOWDOWN + _POINT_CYCLES)
        )
        analysis = analysis_cycles(problem, basis, boxes, channels) + analysis_cycles(
            problem, basis, boxes, filters, False
        )
        held = (
            _dw_bytes(problem, basis, channels, filters) + basis.points * rows * (channels + filters) * dtype.itemsize
        )
        return (product + analysis) * cache_penalty(held)

    def arguments(shares: Shares) -> tuple[Any, ...]:
        transforms, tiles, channels, filters = (
            basis.transforms(),
            basis.tiles(shares.boxes.size),
            shares.channel_block,
            shares.filter_block,
        )
        stages = Stages(
            new_analyser(problem, basis, transforms.of_x, shares.boxes, channels, True),
            new_analyser(problem, basis, transforms.of_dy, shares.boxes, filters, False),
            new_spectrum(problem, program.scratch, basis.points, basis.x_parts, tiles, channels),
            new_spectrum(problem, program.scratch, basis.points, basis.parts, tiles, filters),
            new_spectrum(problem, program.scratch, basis.points, basis.parts, channels, filters),
        )
        return Domain(basis.points, basis.parts, problem.kernel, transforms.to_dw), stages, _sums(problem, shares)

    most = max(min(_MOST_TILES, _MOST_POINTS // basis.points), 1)
    choices = [
        whole_shares(problem, boxes, channels, filters)
        for boxes in basis.boxes(problem.outputs, most, max(most // 3, 1))
        for channels in halvings(min(problem.channels, _MOST_BLOCK), 2 * problem.lanes)
        for filters in panel_blocks(min(problem.filters, _MOST_BLOCK), dtype)
    ]

    def share_cycles(shares: Shares) -> float:
        return _synthesis_cycles(problem, basis, shares.channel_block, shares.filter_block)

    recipe = shared_recipe(problem, kernel, choices, box_cycles, arguments, in_runs=True, share_cycles=share_cycles)
    return guarded(problem, basis, recipe)


def gradient_passes_in(problem: FilterGradient, basis: Basis, kernel: Kernel) -> Recipe:
    program, channels, filters, tiles = problem.program, problem.channels, problem.filters, basis.tiles(problem.outputs)
    boxes = pass_tiling(problem, basis).boxes
    product = (
        problem.groups
        * basis.points
        * basis.parts
        * product_cycles(channels, basis.parts * tiles, filters, problem.dtype)
    )
    analysis = analysis_cycles(problem, basis, boxes, channels) + analysis_cycles(problem, basis, boxes, filters, False)
    size = spectra_bytes(problem, basis) + problem.groups * _dw_bytes(problem, basis, channels, filters)
    cycles = _PASS_SLOWDOWN * product + problem.groups * (
        boxes.total * analysis + _synthesis_cycles(problem, basis, channels, filters)
    )

    def emit() -> None:
        transforms, points = basis.transforms(), problem.groups * basis.points
        x = emit_analysis(problem, basis, transforms.of_x, problem.x, True)
        dy = emit_analysis(problem, basis, transforms.of_dy, problem.dy, False)
        dw = new_spectrum(problem, program.tensor, points, basis.parts, channels, filters)
        program.step(kernel, points, x, dy, dw, basis.parts, (channels, tiles, filters), cycles=product)
        shares = whole_shares(problem, boxes, _SYNTHESIS_CHANNELS, _MOST_BLOCK)
        arguments = (
            dw,
            problem.sink,
            shares,
            Domain(basis.points, basis.parts, problem.kernel, transforms.to_dw),
            _sums(problem, shares),
        )
        program.step(gradient_synthesis_pass, shares.tasks, *arguments, cycles=dw.data.size)

    # Writing dw takes a cycle for each weight.
    return guarded(problem, basis, Recipe(cycles + passes_cycles(size) + problem.w.data.size, emit, size))
