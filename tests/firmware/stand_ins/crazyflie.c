/* Stands in for the stabilizer loop, and for a PID that only hovers. */
#include "crazyflie.h"

setpoint_t setpoint;
sensorData_t sensors;
state_t state;
control_t control;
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

void tick(void)
{
    static stabilizerStep_t step;
    controllerOutOfTree(&control, &setpoint, &sensors, &state, ++step);
}
