#include "volume.hpp"

#ifdef OVERSPILL_HAS_NIFTI
#include <nifti2_io.h>
#endif

#include <cmath>
#include <memory>

#include "../files.hpp"
#include "../geometry/fields.hpp"

namespace overspill::io {

bool is_volume_file(const std::filesystem::path& path) {
  return name_ends_in(path, {".nii", ".nii.gz"});
}

#ifdef OVERSPILL_HAS_NIFTI
namespace {

/// Fills in the geometry. Returns the first voxel's place in the file, and each axis's step there.
std::array<std::int64_t, 4> orient(const nifti_image& file, Volume& volume) {
  const nifti_dmat44& matrix = file.sform_code > 0 ? file.sto_xyz : file.qto_xyz;
  const double unit = file.xyz_units == NIFTI_UNITS_METER    ? 1e3
                      : file.xyz_units == NIFTI_UNITS_MICRON ? 1e-3
                                                             : 1;
  const std::array sizes{file.nx, file.ny, std::max<std::int64_t>(file.nz, 1)};
  std::array<int, 3> codes{};  // 1 and 2 for towards the right and the left, 3 and 4, 5 and 6.
  nifti_dmat44_to_orientation(matrix, &codes[0], &codes[1], &codes[2]);
  std::array<std::int64_t, 4> walk{};
  std::int64_t step = 1;
  for (int axis = 0; axis < 3 && codes[axis] > 0; step *= sizes[axis++]) {
    const int own = 2 - (codes[axis] - 1) / 2;
    const bool falls = codes[axis] % 2 == 0;
    volume.size[own] = sizes[axis];
    volume.spacing[own] =
        unit * std::hypot(matrix.m[0][axis], matrix.m[1][axis], matrix.m[2][axis]);
    walk[0] += falls ? (sizes[axis] - 1) * step : 0;
    walk[1 + own] = falls ? -step : step;
    for (int i = 0; i < 12; ++i) {
      const auto last = static_cast<double>(falls != (i / 3 == 1 + own) ? sizes[axis] - 1 : 0);
      volume.corners[i / 3][i % 3] +=
          unit * (matrix.m[i % 3][axis] * last + matrix.m[i % 3][3] / 3);
    }
  }
  return walk;
}

}  // namespace

Volume read_volume(const std::filesystem::path& path, bool with_values) {
  [[maybe_unused]] static const bool is_quiet = (nifti_set_debug_level(0), true);
  require_file(path);
  if (path.extension() == ".gz" && exists(path.parent_path() / path.stem()))
    refuse(path, "its unpacked namesake lies beside it, and nifti_clib would read that instead");
  const std::unique_ptr<nifti_image, void (*)(nifti_image*)> file(nifti_image_read(path.c_str(), 0),
                                                                  nifti_image_free);
  if (!file) refuse(path, "this is not a NIfTI file, or its header is damaged");
  const std::string name = nifti_datatype_string(file->datatype);  // Such as UINT8 or FLOAT32.
  const geometry::Scalar type{static_cast<char>(std::tolower(name[0])),
                              static_cast<std::size_t>(file->nbyper)};
  if (!type.is_known() || name == "UNKNOWN")
    refuse(path, "its voxels are " + name + ", not real numbers");
  Volume volume;
  const std::array<std::int64_t, 4> walk = orient(*file, volume);
  if (!(volume.spacing[0] * volume.spacing[1] * volume.spacing[2] > 0))
    refuse(path, "its header gives its axes no direction or no spacing");
  if (file->nvox < 1 || file->nvox > INT32_MAX) refuse(path, "it must have 1 to 2^31 values");
  const auto [depth, height, width] = volume.size;
  volume.channels = file->nvox / (depth * height * width);
  if (!with_values) return volume;
  const std::uintmax_t most =
      std::filesystem::file_size(path) * (nifti_is_gzfile(path.c_str()) != 0 ? 1032 : 1);
  if (file->nvox * type.bytes > most || nifti_image_load(file.get()) != 0)
    refuse(path, "it is cut short or damaged");
  const bool is_scaled = file->scl_slope != 0;
  volume.values.reserve(file->nvox);
  for (std::int64_t row = 0; row < depth * height; ++row) {
    for (std::int64_t x = 0; x < width; ++x) {
      for (std::int64_t c = 0; c < volume.channels; ++c) {
        const std::int64_t at = walk[0] + row / height * walk[1] + row % height * walk[2] +
                                x * walk[3] + c * depth * height * width;
        const double value = type.load(static_cast<const char*>(file->data) + at * type.bytes);
        volume.values.push_back(
            static_cast<float>(is_scaled ? value * file->scl_slope + file->scl_inter : value));
      }
    }
  }
  return volume;
}
#else
Volume read_volume(const std::filesystem::path& path, bool /*with_values*/) {
  refuse(path, "this build lacks the library nifti_clib, which reads NIfTI");
}
#endif

}  // namespace overspill::io
