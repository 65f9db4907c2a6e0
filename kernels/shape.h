// The compile-time constants of a kernel. The host and the device both include this file, so it includes nothing.
#pragma once

namespace ziggs {

/// Operands lie in shared memory in panels: some rows of this many bytes, swizzled.
constexpr int panel_row_bytes = 128;

/// Where a 16-byte chunk of a row lies within its panel. This is TMA's swizzle for rows of 32, 64 or 128 bytes.
constexpr unsigned swizzled(unsigned row, unsigned chunk, unsigned row_bytes = panel_row_bytes) {
  return row * row_bytes + (chunk ^ row * row_bytes / 128 % (row_bytes / 16)) * 16;
}

/// One warp reads pages, and the others load slots.
constexpr int producer_warps = 4;
constexpr int loader_warps = producer_warps - 1;
constexpr int least_producer_registers = 32;

/// Pages that are in shared memory at once.
constexpr int resident_pages = 4;
constexpr int origin_bytes = 32;
constexpr int notes_bytes = 192;

/// What a consumer does with a load.
enum class StepKind { attention, sddmm, spmm, query_gradients, key_gradients };
/// What multiplies: `wgmma`, `mma.sync` or the CUDA cores.
enum class Cores { tile, warp, scalar };

/// The options of attention that a kernel has code for.
struct KernelFeatures {
  bool padding;
  bool soft_cap;
  bool alibi;
  bool sinks;
  bool dropout;

  constexpr bool need_positions() const { return padding || alibi || dropout; }
  constexpr bool change_scores() const { return soft_cap || alibi; }
};

struct KernelShape {
  StepKind step;
  Cores cores;
  int consumers;
  int warps;  // of one consumer
  int rows;   // of one consumer
  int keys;
  int slots;
  /// The elements of one slice, in multiples of 16. The loaders zero what the tensor lacks. SpMM has no head dim, and
  /// SDDMM no value dim.
  int head_dim;
  int value_dim;
  int width;  // Of a slice of the gradients. Their kernels have both dims whole.
  int element_bytes;
  bool sparse_transposed;  // The consumers hold the sparse operand's columns.
  bool dense_transposed;   // The values and the output have a row for each element of the value dim.
  bool listed;             // The sparse operand's blocks are not whole pieces, so a list locates each live pair.
  bool float_sums;         // SDDMM writes fp32.
  bool gathers;            // Rows and columns are single tokens, in orders of the program's own.
  KernelFeatures features;

  constexpr bool backward() const { return step == StepKind::query_gradients || step == StepKind::key_gradients; }
  constexpr bool attends() const { return step == StepKind::attention || backward(); }
  /// Whether the held rows stay in shared memory. That makes room for a third warpgroup, or for the widest heads. Also,
  /// ptxas 13.0 may overwrite registers that a loop reads only as the left operand of `wgmma`, if the loop makes
  /// another of their size.
  constexpr bool parks() const { return cores == Cores::tile && (backward() || head_dim + value_dim > 448); }
  /// Whether a step leaves out its dead pieces. A linear layer with small blocks can then load whole lines of its
  /// input, where one piece's share would take a request to the L2 for every 32 bytes.
  constexpr bool skips_pieces() const { return dense_transposed && !listed && rows == 16 && keys == 64; }
  constexpr int consumer_warps() const { return consumers * warps; }
  constexpr int threads() const { return (consumer_warps() + producer_warps) * 32; }
  constexpr int strips() const { return rows / 16; }
  constexpr int warp_strips() const { return strips() / warps; }
  constexpr int key_pieces() const { return keys / 16; }
  constexpr int head_steps() const { return head_dim / 16; }
  constexpr int value_steps() const { return value_dim / 16; }
  constexpr int panels(int dim) const { return (dim * element_bytes + panel_row_bytes - 1) / panel_row_bytes; }

  /// The columns of a row's sums over what the keys' panels hold, and over what the values' do.
  constexpr int key_sums() const { return !backward() ? 0 : head_dim < width ? head_dim : width; }
  constexpr int value_sums() const {
    return step == StepKind::query_gradients ? 0 : value_dim < width ? value_dim : width;
  }
  constexpr int sums() const { return key_sums() + value_sums(); }

  // A slot holds the panels of K and then those of V, or else the held rows of up to `jobs_per_slot` jobs.
  constexpr int key_bytes() const { return keys * panels(head_dim) * panel_row_bytes; }
  constexpr int slot_bytes() const { return key_bytes() + keys * panels(value_dim) * panel_row_bytes; }
  constexpr int held_bytes() const {
    return rows * (panels(head_dim) + (backward() ? panels(value_dim) : 0)) * panel_row_bytes;
  }
  constexpr int jobs_per_slot() const { return slot_bytes() >= 4 * held_bytes() ? 4 : slot_bytes() / held_bytes(); }
  // Beside a slot lie the backward pass's notes on each of its strips, and then each strip's place.
  constexpr int slot_strips() const {
    return key_pieces() > jobs_per_slot() * strips() ? key_pieces() : jobs_per_slot() * strips();
  }
  constexpr bool has_places() const { return step == StepKind::query_gradients || features.need_positions(); }
  constexpr int places_offset() const { return backward() ? slot_strips() * notes_bytes : 0; }
  constexpr int side_bytes() const { return places_offset() + (has_places() ? (slot_strips() + 3) / 4 * 16 : 0); }
  /// Each warp passes its tile of a sparse operand through shared memory, so that global accesses take whole lines.
  constexpr int tile_bytes() const { return warp_strips() * 16 * keys * element_bytes; }
  /// How many of its tiles a warp of SpMM has on their way. The scalar engine is slow enough to hide one.
  constexpr int tiles_ahead() const { return cores == Cores::scalar ? 1 : 2; }
  constexpr int staging_bytes() const {
    if (attends()) return parks() ? held_bytes() / warps : 0;
    return tile_bytes() * (step == StepKind::sddmm ? 1 : tiles_ahead());
  }
  constexpr int tile_list_words() const { return strips() * key_pieces(); }

  /// Whether a dynamic mask's long tasks are split, as plan/split.cuh says.
  constexpr bool splits_on_device() const { return step == StepKind::key_gradients; }

  // Large slots leave little room, and need little look-ahead.
  constexpr int page_bytes() const {
    if (!attends()) return 2048;
    return slot_bytes() >= 32768 ? 512 : slot_bytes() >= 16384 ? 1024 : 2048;
  }
  constexpr int page_loads() const { return slot_bytes() >= 32768 ? 16 : 32; }
  /// Words of a token mask for one lane and one strip.
  constexpr int mask_words() const { return (keys + 63) / 64; }

  // The shared-memory map. kernels/pipeline/ring.cuh says who uses each barrier.
  constexpr int landed_barriers() const { return resident_pages * page_loads(); }
  constexpr int staging_offset() const { return slots * slot_bytes(); }
  constexpr int sides_offset() const { return staging_offset() + consumer_warps() * staging_bytes(); }
  constexpr int pages_offset() const { return sides_offset() + slots * side_bytes(); }
  constexpr int origins_offset() const { return pages_offset() + resident_pages * page_bytes(); }
  constexpr int landed_offset() const { return origins_offset() + resident_pages * origin_bytes; }
  constexpr int page_ready_offset() const { return landed_offset() + landed_barriers() * 8; }
  constexpr int page_free_offset() const { return page_ready_offset() + resident_pages * 8; }
  constexpr int slot_free_offset() const { return page_free_offset() + resident_pages * 8; }
  constexpr int smem_bytes() const { return slot_free_offset() + slots * 8; }

  /// Registers for each thread at launch. Each quarter of a multiprocessor has 512 for a lane of all its warps.
  constexpr int launch_registers() const {
    const int share = 512 / ((threads() + 127) / 128) / 8 * 8;
    return share < 248 ? share : 248;
  }
  /// Registers for a consumer's thread. Hopper moves the producers' excess to the consumers.
  constexpr int consumer_registers(bool hopper) const {
    if (!hopper) return launch_registers();
    const int pool = launch_registers() * (threads() / 32) - least_producer_registers * producer_warps;
    const int share = pool / consumer_warps() / 8 * 8;
    return share < 248 ? share : 248;
  }
  /// What the consumers leave on Hopper.
  constexpr int producer_registers() const {
    return (launch_registers() * (threads() / 32) - consumer_registers(true) * consumer_warps()) / producer_warps / 8 *
           8;
  }
  /// Registers that a consumer's thread fills with held rows, outputs, a step's tile and softmax statistics.
  constexpr int operand_registers() const {
    const int pair = cores == Cores::scalar ? 2 : 1;
    const int held = parks() ? 0 : 4 * pair * (head_steps() + (backward() ? value_steps() : 0));
    const int tile = 4 * key_pieces() * (step == StepKind::spmm ? pair : !backward() ? 2 : features.soft_cap ? 6 : 4);
    const int statistics = step == StepKind::attention ? 4 : step == StepKind::query_gradients ? 8 : 0;
    return warp_strips() * (held + sums() / 2 + tile + statistics);
  }
};

}  // namespace ziggs
