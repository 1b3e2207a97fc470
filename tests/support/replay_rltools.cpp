// Prints the actions that RLtools computes for the example in checkpoint.h. Given a file, it first
// loads that file's weights into a model of the header's type, and writes that model as RLtools' own code.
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
