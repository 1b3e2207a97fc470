// RLtools' Crazyflie, with the inputs, the reward and the centred actions under which its PPO learns fastest.
#pragma once
#include <rl_tools/rl/environments/l2f/operations_generic.h>

namespace hover {
namespace rlt = rl_tools;
namespace l2f = rlt::rl::environments::l2f;
using Defaults = l2f::parameters::DEFAULT_PARAMETERS_FACTORY<float, size_t>;
using Body = l2f::StateBase<l2f::StateSpecification<float, size_t>>;

// No trajectory, randomisation or long history, which would only slow it.
struct Lean : Defaults::STATIC_PARAMETERS {
    using STATE_TYPE = l2f::StateRotors<l2f::StateRotorsSpecification<float, size_t, false, Body>>;
    using PARAMETERS = l2f::ParametersBase<Defaults::PARAMETERS_SPEC>;
    using OBSERVATION_TYPE = l2f::observation::Position<l2f::observation::PositionSpecification<float, size_t>>;
    using OBSERVATION_TYPE_PRIVILEGED = OBSERVATION_TYPE;
    static constexpr PARAMETERS PARAMETER_VALUES = {Defaults::dynamics, Defaults::integration, Defaults::mdp};
};
using Simulator = rlt::rl::environments::Multirotor<l2f::Specification<float, size_t, Lean>>;

template <size_t N> struct Inputs {
    static constexpr size_t DIM = N;
    using SHAPE = rlt::tensor::Shape<size_t, N>;
};

constexpr float HOVER_ACTION = 0.612f;

struct Task : rlt::rl::environments::Environment<float, size_t> {
    struct State : Simulator::State {
        float action[4];
    };
    using Parameters = Simulator::Parameters;
    using Observation = Inputs<22>;
    using ObservationPrivileged = Inputs<26>;
    static constexpr size_t N_AGENTS = 1, ACTION_DIM = 4, EPISODE_STEP_LIMIT = 500;
    Simulator simulator;
};

template <typename D> void malloc(D&, Task&) {}
template <typename D> void free(D&, Task&) {}
template <typename D> void init(D& device, Task& task) {
    rlt::init(device, task.simulator);
    task.simulator.parameters.mdp.init.max_angle = 1;
    task.simulator.parameters.integration.dt = by_step(0.01, 0.02);
}

template <typename D, typename R>
void sample_initial_parameters(D&, Task& task, Task::Parameters& parameters, R&) {
    parameters = task.simulator.parameters;
}

template <typename D, typename R>
void sample_initial_state(D& device, Task& task, Task::Parameters& parameters, Task::State& state, R& rng) {
    rlt::sample_initial_state(device, task.simulator, parameters, static_cast<Simulator::State&>(state), rng);
    for (size_t i = 0; i < 4; ++i) state.action[i] = 2 * state.rpm[i] - 1;
}

template <typename D, typename A, typename R>
float step(D& device, Task& task, Task::Parameters& parameters, const Task::State& state, const A& action,
           Task::State& next, R& rng) {
    rlt::Matrix<rlt::matrix::Specification<float, size_t, 1, 4, false>> command;
    for (size_t i = 0; i < 4; ++i) {
        next.action[i] = std::clamp(rlt::get(action, 0, i) + HOVER_ACTION, -1.0f, 1.0f);
        rlt::set(command, 0, i, next.action[i]);
    }
    return rlt::step(device, task.simulator, parameters, static_cast<const Simulator::State&>(state), command,
                     static_cast<Simulator::State&>(next), rng);
}

template <typename D, typename R>
bool terminated(D&, Task&, const Task::Parameters&, const Task::State& s, R&) {
    bool out = false;
    for (size_t i = 0; i < 3; ++i)
        out |= std::abs(s.position[i]) > 1 || std::abs(s.linear_velocity[i]) > 2 || std::abs(s.angular_velocity[i]) > 35;
    return out;
}

inline float norm(const float* v) { return std::sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2]); }

template <typename D, typename A, typename R>
float reward(D& device, Task& task, const Task::Parameters& parameters, const Task::State&, const A&,
             const Task::State& s, R& rng) {
    const float* q = s.orientation;
    const float tilt = std::sqrt(q[1] * q[1] + q[2] * q[2]), yaw = std::abs(q[3]);
    const float turned = by_step(0.135f, 0.086f) * tilt + by_step(1.32f, 1.06f) * yaw;
    const float earned = by_step(1.63f, 1.46f) - norm(s.position) - 0.1f * norm(s.linear_velocity) - turned;
    return terminated(device, task, parameters, s, rng) ? 0 : by_step(0.0365f, 0.086f) * earned;
}

template <typename D, size_t N, typename O, typename R>
void observe(D&, Task&, const Task::Parameters&, const Task::State& s, const Inputs<N>&, O& out, R&) {
    const float w = s.orientation[0], x = s.orientation[1], y = s.orientation[2], z = s.orientation[3];
    const float turn[9] = {-y * y - z * z, x * y - w * z, x * z + w * y, x * y + w * z, -x * x - z * z,
                           y * z - w * x,  x * z - w * y, y * z + w * x, -x * x - y * y};
    size_t at = 0;
    for (float value : s.position) rlt::set(out, 0, at++, 2 * value);
    for (float value : turn) rlt::set(out, 0, at++, 2 * value);  // R - I
    for (float value : s.linear_velocity) rlt::set(out, 0, at++, value);
    for (float value : s.angular_velocity) rlt::set(out, 0, at++, 0.25f * value);
    for (float value : s.action) rlt::set(out, 0, at++, value - HOVER_ACTION);
    if constexpr (N > 22)
        for (float value : s.rpm) rlt::set(out, 0, at++, 2 * value - 1 - HOVER_ACTION);
}
}  // namespace hover
