"""Nearest centres by cityblock distance, in the Array API."""

from xclust._backends import Array, cityblock_distances, namespace, pick, tiles
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.state import Assignment


class CityblockSearch:
    """Measures every distance in float64."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def assign(self, centers: Array, active: Active, labels: Assignment) -> None:
        xp = namespace(centers)
        n, (_, k, d) = self.block.x.shape[0], centers.shape
        flat = xp.reshape(pick(centers, active.device), (-1, d))
        found = xp.empty((len(active), n), dtype=xp.int32, device=centers.device)
        for tile in tiles(n, max(d, flat.shape[0]), centers):
            distances = xp.reshape(cityblock_distances(self.block.points(tile), flat), (-1, len(active), k))
            found[:, tile] = xp.astype(xp.argmin(distances, axis=2).T, xp.int32)
        labels.store(active, found)
