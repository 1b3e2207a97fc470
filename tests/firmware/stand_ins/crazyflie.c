/* Stands in for the stabilizer loop, and for a PID that only hovers. */
#include "crazyflie.h"

setpoint_t setpoint;
sensorData_t sensors;
state_t state;
control_t control;
motors_thrust_uncapped_t thrusts;
bool ignores_forces; /* as releases up to 2025.09.1 do */
uint32_t microseconds_per_call = 50, pid_integral;

uint64_t usecTimestamp(void)
{
    static uint64_t now;
    return now += microseconds_per_call;
}

void consolePrintf(const char *format, ...) { (void)format; }
void controllerPidInit(void) {}
bool controllerPidTest(void) { return true; }

/* As in the real one, thrust is computed at 100 Hz, and only a thrust of zero clears the integrators. */
void controllerPid(control_t *out, const setpoint_t *wanted, const sensorData_t *s, const state_t *x, stabilizerStep_t step)
{
    static float thrust;
    if (RATE_DO_EXECUTE(100, step)) {
        thrust = wanted->mode.z == modeDisable ? wanted->thrust : 40985.0f + 0.0f * (x->position.z + s->gyro.x);
    }
    *out = (control_t){.thrust = thrust, .controlMode = controlModeLegacy};
    pid_integral = thrust == 0.0f ? 0 : pid_integral + 1;
}

static int16_t rate_outputs[3];

void attitudeControllerCorrectRatePID(float roll, float pitch, float yaw, float to_roll, float to_pitch, float to_yaw)
{
    rate_outputs[0] = 40 * (to_roll - roll);
    rate_outputs[1] = 40 * (to_pitch - pitch);
    rate_outputs[2] = 30 * (to_yaw - yaw);
}

void attitudeControllerGetActuatorOutput(int16_t *roll, int16_t *pitch, int16_t *yaw)
{
    *roll = rate_outputs[0], *pitch = rate_outputs[1], *yaw = rate_outputs[2];
}

void powerDistribution(const control_t *in, motors_thrust_uncapped_t *out)
{
    static const float rolls[4] = {-0.5f, -0.5f, 0.5f, 0.5f}, pitches[4] = {0.5f, -0.5f, -0.5f, 0.5f}, yaws[4] = {1, -1, 1, -1};
    for (int i = 0; i < 4; ++i) {
        if (in->controlMode == controlModeLegacy) {
            out->list[i] = in->thrust + rolls[i] * in->roll + pitches[i] * in->pitch + yaws[i] * in->yaw;
        } else if (!ignores_forces) {
            out->list[i] = UINT16_MAX * in->normalizedForces[i];
        }
    }
}

void tick(void)
{
    static stabilizerStep_t step;
    controllerOutOfTree(&control, &setpoint, &sensors, &state, ++step);
    powerDistribution(&control, &thrusts);
}
