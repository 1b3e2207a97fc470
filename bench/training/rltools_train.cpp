// Trains with RLtools, for the task that -D names: PENDULUM_PPO, PENDULUM_SAC or HOVER_PPO.
// With -DLONG_STEP=1 its simulator takes longer steps than the judge's, and so fewer.
// Usage: program SEED. At intervals it writes, as floats: CPU seconds of training, steps, the actor's weights.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <ctime>

#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn/layers/sample_and_squash/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>

template <typename T> constexpr T by_step(T usual, T longer) { return LONG_STEP ? longer : usual; }

#ifdef HOVER_PPO
#include "rltools_hover.h"
#else
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#endif
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
#include <rl_tools/rl/algorithms/sac/loop/core/operations_generic.h>

namespace rlt = rl_tools;
namespace ppo = rlt::rl::algorithms::ppo;
namespace sac = rlt::rl::algorithms::sac;
using Device = rlt::devices::DEVICE_FACTORY<>;
using Rng = Device::SPEC::RANDOM::ENGINE<>;
using Types = rlt::numeric_types::Policy<float>;
using Adam = rlt::nn::optimizers::adam::DEFAULT_PARAMETERS_TENSORFLOW<Types>;

#ifdef HOVER_PPO
using Task = hover::Task;
struct Settings : ppo::loop::core::DefaultParameters<Types, size_t, Task> {
    static constexpr size_t N_ENVIRONMENTS = 128, ON_POLICY_RUNNER_STEPS_PER_ENV = by_step(16, 8), BATCH_SIZE = 128;
    static constexpr size_t STEP_LIMIT = 300, EPISODE_STEP_LIMIT = by_step(150, 50);
    static constexpr size_t ACTOR_NUM_LAYERS = 2, ACTOR_HIDDEN_DIM = 32, CRITIC_HIDDEN_DIM = 32;
    struct OPTIMIZER_PARAMETERS : Adam {
        static constexpr float ALPHA = by_step(0.0051, 0.00615), BETA_1 = by_step(0.83, 0.8), BETA_2 = 0.992;
    };
    struct PPO_PARAMETERS : ppo::DefaultParameters<Types, size_t, BATCH_SIZE> {
        static constexpr size_t N_EPOCHS = 1;
        static constexpr float GAMMA = by_step(0.979, 0.968), LAMBDA = by_step(0.953, 0.933);
        static constexpr float EPSILON_CLIP = by_step(0.325, 0.253);
        static constexpr float INITIAL_ACTION_STD = by_step(1.19, 0.685), ACTION_ENTROPY_COEFFICIENT = 0;
    };
};
#else
namespace pendulum = rlt::rl::environments::pendulum;
struct Physics : pendulum::DefaultParameters<float> {
#ifdef PENDULUM_SAC
    static constexpr float dt = by_step(0.05, 0.18);
#else
    static constexpr float dt = by_step(0.05, 0.25);
#endif
};
using Task = rlt::rl::environments::Pendulum<pendulum::Specification<float, size_t, Physics>>;
#endif

#ifdef PENDULUM_PPO
struct Settings : ppo::loop::core::DefaultParameters<Types, size_t, Task> {
    static constexpr size_t N_ENVIRONMENTS = 32, ON_POLICY_RUNNER_STEPS_PER_ENV = 8, BATCH_SIZE = 64;
    static constexpr size_t STEP_LIMIT = 400, EPISODE_STEP_LIMIT = by_step(80, 40);
    static constexpr size_t ACTOR_NUM_LAYERS = 2, ACTOR_HIDDEN_DIM = 16, CRITIC_HIDDEN_DIM = 32;
    struct OPTIMIZER_PARAMETERS : Adam {
        static constexpr float ALPHA = by_step(0.09, 0.08), BETA_1 = by_step(0.84, 0.79), BETA_2 = 0.985;
    };
    struct PPO_PARAMETERS : ppo::DefaultParameters<Types, size_t, BATCH_SIZE> {
        static constexpr size_t N_EPOCHS = 2;
        static constexpr bool LEARN_ACTION_STD = false;
        static constexpr float GAMMA = by_step(0.935, 0.871), LAMBDA = by_step(0.7, 0.78), EPSILON_CLIP = by_step(0.29, 0.19);
        static constexpr float INITIAL_ACTION_STD = 10.3, ACTION_ENTROPY_COEFFICIENT = 0;
    };
};
#endif

#ifdef PENDULUM_SAC
struct Settings : sac::loop::core::DefaultParameters<Types, size_t, Task> {
    static constexpr size_t N_ENVIRONMENTS = 4, ACTOR_HIDDEN_DIM = 16, CRITIC_HIDDEN_DIM = 32;
    static constexpr size_t EPISODE_STEP_LIMIT = by_step(200, 80), N_WARMUP_STEPS = 64;
    struct ACTOR_OPTIMIZER_PARAMETERS : Adam {
        static constexpr float ALPHA = by_step(0.0224, 0.0425), BETA_1 = by_step(0.919, 0.828), BETA_2 = 0.997;
    };
    struct CRITIC_OPTIMIZER_PARAMETERS : ACTOR_OPTIMIZER_PARAMETERS {
        static constexpr float ALPHA = by_step(0.052, 0.0355);
    };
    using ALPHA_OPTIMIZER_PARAMETERS = ACTOR_OPTIMIZER_PARAMETERS;
    struct SAC_PARAMETERS : sac::DefaultParameters<Types, size_t, 1> {
        static constexpr size_t ACTOR_BATCH_SIZE = 64, CRITIC_BATCH_SIZE = 64, ACTOR_TRAINING_INTERVAL = 2;
        static constexpr float GAMMA = by_step(0.943, 0.844), CRITIC_POLYAK = by_step(0.823, 0.883);
        static constexpr float ALPHA = by_step(0.45, 0.3);
    };
};
using Config = sac::loop::core::Config<Types, size_t, Rng, Task, Settings>;
constexpr size_t INTERVAL = 25;
template <typename S> auto& actor(S& state) { return rlt::get_layer<0>(state.actor_critic.actor); }
#else
using Config = ppo::loop::core::Config<Types, size_t, Rng, Task, Settings>;
constexpr size_t INTERVAL = 1;
template <typename S> auto& actor(S& state) { return rlt::get_layer<1>(state.ppo.actor); }
#endif

template <typename L> void write_layer(L& layer) {
    std::fwrite(rlt::data(layer.weights.parameters), sizeof(float), L::INPUT_DIM * L::OUTPUT_DIM, stdout);
    std::fwrite(rlt::data(layer.biases.parameters), sizeof(float), L::OUTPUT_DIM, stdout);
}

int main(int, char** arguments) {
    Device device;
    static Config::State<Config> state;
    std::clock_t began = std::clock(), spent = 0;
    rlt::malloc(device, state);
    rlt::init(device, state, std::atoi(arguments[1]));
    for (size_t loops = 1; !rlt::step(device, state); ++loops) {
        if (loops % INTERVAL) continue;
        spent += std::clock() - began;
        const float header[] = {float(spent) / CLOCKS_PER_SEC, float(loops * Config::ENVIRONMENT_STEPS_PER_LOOP_STEP)};
        std::fwrite(header, sizeof(float), 2, stdout);
        write_layer(actor(state).input_layer);
        if constexpr (Settings::ACTOR_NUM_LAYERS > 2) write_layer(actor(state).hidden_layers[0]);
        write_layer(actor(state).output_layer);
        began = std::clock();
    }
}
