#pragma once

// Which block computes what. An *output tile* is some tokens by some weight rows, and a *piece* is
// a range of its k-tiles.
//
// The first `whole_tiles` are dealt out to the blocks in turn. The k-tiles of the others are laid
// end to end, and each block takes an equal share of them (stream-K). A block works through its
// share backwards. So it first computes the one piece that a higher block must finish, and last
// finishes a tile that lower blocks have begun.
//
// With `split`, each tile belongs to one cluster instead, whose blocks take a share each.

#include <cuda_runtime_api.h>

namespace perclock::internal {

__host__ __device__ constexpr int ceil_div(int whole, int part) {
  return (whole + part - 1) / part;
}

struct Piece {
  int tile = 0;
  int first_k_tile = 0;
  int k_tiles = 0;
};

struct TilePlace {
  int token_tile;
  int row_tile;
};

struct Schedule {
  int token_tiles = 1;
  int row_tiles = 1;
  int k_tiles = 1;
  int band = 1;  ///< token tiles that go through all the rows together, while their x stays in L2
  int blocks = 1;
  int split = 1;
  int whole_tiles = 0;
  int share = 0;  ///< in k-tiles

  __host__ __device__ int tiles() const { return token_tiles * row_tiles; }

  __host__ __device__ TilePlace place_of(int tile) const {
    if (token_tiles == 1) return {0, tile};
    const int first = tile / (band * row_tiles) * band;
    const int width = token_tiles - first < band ? token_tiles - first : band;
    const int index = tile - first * row_tiles;
    return {first + index % width, index / width};
  }

  __host__ __device__ bool ends_tile(const Piece& piece) const {
    return piece.first_k_tile + piece.k_tiles == k_tiles;
  }

  /// Of a piece that ends a tile: how many blocks just below its own hold the rest.
  __host__ __device__ int peers_of(const Piece& piece) const {
    return piece.first_k_tile == 0 ? 0 : ceil_div(piece.first_k_tile, share);
  }
};

/// The pieces of one block, in its order.
class Pieces {
 public:
  __host__ __device__ Pieces(const Schedule& schedule, int block)
      : schedule_(schedule), tile_(block) {
    const bool is_split = schedule.split > 1;
    const int cluster = is_split ? block / schedule.split : 0;
    const int last =
        (is_split ? cluster + 1 : schedule.tiles() - schedule.whole_tiles) * schedule.k_tiles;
    begin_ = cluster * schedule.k_tiles + (block - cluster * schedule.split) * schedule.share;
    end_ = begin_ + schedule.share < last ? begin_ + schedule.share : last;
  }

  __host__ __device__ bool is_done() const {
    return tile_ >= schedule_.whole_tiles && end_ <= begin_;
  }

  __host__ __device__ Piece next() {
    if (tile_ < schedule_.whole_tiles) {
      const Piece whole{tile_, 0, schedule_.k_tiles};
      tile_ += schedule_.blocks;
      return whole;
    }
    const int tile = (end_ - 1) / schedule_.k_tiles;
    const int start = tile * schedule_.k_tiles;
    const int first = start > begin_ ? start : begin_;
    const Piece piece{schedule_.whole_tiles + tile, first - start, end_ - first};
    end_ = first;
    return piece;
  }

 private:
  const Schedule& schedule_;
  int tile_;
  int begin_;
  int end_;
};

}  // namespace perclock::internal
