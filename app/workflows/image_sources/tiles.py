"""All cameras side by side in each frame of one stream, as StereoPi and Arducam kits deliver them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from app.workflows.image_sources.base import ImageSource, create_layout
from common.errors import PlenorigError
from common.images import Image
from recon.field import Grid, LightField, grid_positions
from recon.files import Hints, LoadResult
from recon.files.arrange import resolve_axes
from recon.files.grids import find_enclosing_grid
from recon.files.hints import LayoutError
from recon.files.mosaics import split_tiles
from recon.files.pixels import stack_views


class TiledSource(ImageSource):
    """The tiles are cam0, cam1 and so on, row by row."""

    has_camera_names = False

    def __init__(self, stream: ImageSource, grid: Grid, hints: Hints) -> None:
        """`stream` has one camera."""
        if hints.offset:
            raise PlenorigError(f"the cameras of {stream.path} share each frame, so --offset does not apply")
        self._tile_indices = {f"cam{index}": index for index in range(grid[0] * grid[1])}
        frames = dict.fromkeys(stream.cameras_by_frame, self._tile_indices.keys())
        super().__init__(stream.path, replace(hints, raw=stream.hints.raw), list(self._tile_indices), frames)
        self._stream, self._grid = stream, grid
        self.kind = f"{grid[0]}x{grid[1]} cameras in each frame"
        self.notes += stream.notes

    @property
    def files(self) -> frozenset[Path]:
        return self._stream.files

    def _load_images(self, frame: int) -> dict[str, Image]:
        (image,) = self._stream.read_pixels(frame).values()
        (rows, columns), (height, width) = self._grid, image.shape[:2]
        # An odd tile would shift the colour order of the next one.
        period = 2 if self.raw_format and self.raw_format.layout.startswith("Bayer") else 1
        if (rows > 1 and height % (period * rows)) or (columns > 1 and width % (period * columns)):
            raise PlenorigError(
                f"frame {frame} of {self.path} is {width}×{height}, "
                f"which --views {rows}x{columns} does not divide" + " into tiles of even size" * (period > 1)
            )
        tiles = split_tiles(image, self._grid)
        return {
            name: np.ascontiguousarray(tiles[divmod(self._tile_indices[name], columns)])
            for name in self.camera_names
        }

    def get_stem(self, frame: int, camera: str) -> str:
        return self._stream.get_stem(frame, self._stream.camera_names[0])

    def select_board_frames(self, max_count: int) -> list[int]:
        return self._stream.select_board_frames(max_count)

    def arrange_cameras(self, frame: int, grid: Grid | None) -> LoadResult:
        views = stack_views(self.read_images(frame), self.path)
        indices = [self._tile_indices[name] for name in self.camera_names]

        def arrange_tiles(tile_grid: Grid) -> LoadResult:
            cells = grid_positions(tile_grid)[indices]
            cells -= cells.min(axis=0)
            result = LoadResult(
                LightField(views, cells, find_enclosing_grid(cells)), self.kind, view_names=self.camera_names
            )
            return create_layout(resolve_axes(result, self.path))

        try:
            return arrange_tiles(self._grid)
        except LayoutError:  # Kits also tile a row of four cameras as 2×2.
            return arrange_tiles((1, len(self._tile_indices)))
