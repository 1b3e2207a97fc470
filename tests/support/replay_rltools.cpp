// Prints the actions that RLtools computes for the example in checkpoint.h. Given a file, it first
// loads that file's weights into a model of the header's type, and writes that model as RLtools' own code.
#include <rl_tools/operations/cpu.h>
#ifdef WITH_HDF5
#include <rl_tools/persist/backends/hdf5/hdf5.h>
#include <rl_tools/persist/backends/hdf5/operations_cpu.h>
#endif
#ifdef LOAD
#include <rl_tools/persist/backends/tar/operations_cpu.h>
#endif
#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn/layers/gru/operations_generic.h>
#include <rl_tools/nn/layers/sample_and_squash/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn/layers/td3_sampling/operations_generic.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn_models/multi_agent_wrapper/operations_generic.h>
#ifdef LOAD
#include <rl_tools/nn/parameters/persist.h>
#include <rl_tools/nn/layers/dense/persist.h>
#include <rl_tools/nn/layers/gru/persist.h>
#include <rl_tools/nn/layers/sample_and_squash/persist.h>
#include <rl_tools/nn/layers/standardize/persist.h>
#include <rl_tools/nn/layers/td3_sampling/persist.h>
#include <rl_tools/nn_models/mlp/persist.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/persist.h>
#include <rl_tools/nn_models/sequential/persist.h>
#include <rl_tools/nn_models/multi_agent_wrapper/persist.h>
#include <rl_tools/numeric_types/persist_code.h>
#include <rl_tools/containers/matrix/persist_code.h>
#include <rl_tools/containers/tensor/persist_code.h>
#include <rl_tools/nn/parameters/persist_code.h>
#include <rl_tools/nn/layers/dense/persist_code.h>
#include <rl_tools/nn/layers/gru/persist_code.h>
#include <rl_tools/nn/layers/sample_and_squash/persist_code.h>
#include <rl_tools/nn/layers/standardize/persist_code.h>
#include <rl_tools/nn/layers/td3_sampling/persist_code.h>
#include <rl_tools/nn_models/mlp/persist_code.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/persist_code.h>
#include <rl_tools/nn_models/sequential/persist_code.h>
#include <rl_tools/nn_models/multi_agent_wrapper/persist_code.h>
#endif

#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>

#include "checkpoint.h"

namespace rlt = rl_tools;
namespace actor = rl_tools::checkpoint::actor;
namespace input = rl_tools::checkpoint::example::EXAMPLE_INPUT;
namespace output = rl_tools::checkpoint::example::EXAMPLE_OUTPUT;

using Device = rlt::devices::DefaultCPU;
Device device;

template <typename Model>
void replay(const Model &model)
{
    Device::SPEC::RANDOM::ENGINE<> rng;
    typename Model::template Buffer<> buffer;
    rlt::Tensor<rlt::tensor::Specification<output::SPEC::T, unsigned long, output::SHAPE>> actions;
    rlt::malloc(device, rng);
    rlt::init(device, rng, 0);
    rlt::malloc(device, buffer);
    rlt::malloc(device, actions);
    rlt::evaluate(device, model, input::container, actions, buffer, rng, rlt::Mode<rlt::mode::Evaluation<>>{});
    for (size_t i = 0; i < std::size(output::memory); ++i) {
        std::printf("%.17g %.17g\n", double(rlt::data(actions)[i]), double(output::memory[i]));
    }
}

int main([[maybe_unused]] int count, [[maybe_unused]] char **arguments)
{
#ifdef LOAD
    if (count > 1) {
        using Writable = rlt::nn::capability::Forward<>;
        namespace backends = rlt::persist::backends;
        const std::string path = arguments[1];
        LOAD model;
        rlt::malloc(device, model);
        bool loaded = false;
        if (path.substr(path.size() - 3) == ".h5") {
#ifdef WITH_HDF5
            backends::hdf5::File file(path, backends::hdf5::Mode::READ);
            auto group = rlt::get_group(device, file, "actor");
            loaded = rlt::load(device, model, group);
#endif
        } else {
            std::ifstream stream(path, std::ios::binary);
            const std::string bytes{std::istreambuf_iterator<char>(stream), {}};
            backends::tar::ReaderGroup<backends::tar::ReaderGroupSpecification<unsigned long>> root{};
            root.data.data = bytes.data();
            root.data.size = bytes.size();
            auto group = rlt::get_group(device, root, "actor");
            loaded = rlt::load(device, model, group);
        }
        replay(model);
        std::ofstream("written_by_rltools.h") << rlt::save_code(device, model, "rl_tools::checkpoint::actor", true);
        return !loaded;
    }
#endif
    replay(actor::module);
}
