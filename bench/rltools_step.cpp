// One step of checkpoint.h through RLtools, with static buffers, as its own firmware runs a policy.
#include <rl_tools/operations/arm.h>
#include <rl_tools/nn/layers/dense/operations_arm/opt.h>
#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn/layers/gru/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>

#include "checkpoint.h"

namespace rlt = rl_tools;
namespace actor = rl_tools::checkpoint::actor;

using Device = rlt::devices::arm::KERNELS<rlt::devices::DefaultARMSpecification>;
using Mode = rlt::Mode<rlt::nn::layers::gru::NoAutoResetMode<rlt::mode::Evaluation<>>>;
template <typename Shape>
using Row = rlt::Tensor<rlt::tensor::Specification<float, unsigned long, rlt::tensor::Shape<unsigned long, 1, Shape::LAST>>>;

static Device device;
static Device::SPEC::RANDOM::ENGINE<> rng;
static actor::TYPE::Buffer<false> buffer;
static actor::TYPE::State<false> state;

extern "C" void peer_reset() { rlt::reset(device, actor::module, state, rng); }

extern "C" void peer_step(const float *observation, float *action)
{
    Row<actor::TYPE::INPUT_SHAPE> input = {const_cast<float *>(observation)};
    Row<actor::TYPE::OUTPUT_SHAPE> output = {action};
    rlt::evaluate_step(device, actor::module, input, state, output, buffer, rng, Mode{});
}
