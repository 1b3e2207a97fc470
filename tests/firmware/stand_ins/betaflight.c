/* Stands in for Betaflight's PID loop, with the calls that the adapter's Makefile renames already renamed. */
#include "betaflight.h"

struct inputs inputs;
struct gyro gyro;
struct acc acc = {{{0, 0, 2048}}, {1.0f / 2048}};
struct pid pidData[3];
positionEstimate3d_t estimate;
float rcCommand[4], motor[8];
uint32_t targetPidLooptime;
uint16_t flightModeFlags;
uint8_t debugMode;
int16_t debug[8];

timeUs_t micros(void)
{
    static timeUs_t now;
    return now += (timeUs_t)inputs.microseconds_per_call;
}

void getQuaternion(quaternion_t *q) { *q = (quaternion_t){inputs.q[0], inputs.q[1], inputs.q[2], inputs.q[3]}; }

const positionEstimate3d_t *positionEstimatorGetEstimate(void)
{
    estimate.isValidXY = estimate.isValidZ = !IS_SET(no_position);
    return &estimate;
}

void tasksInit(void) {}
void pidResetIterm(void) { pidData[0].I = pidData[1].I = pidData[2].I = 0; }
float getSetpointRate(int axis) { return 670 * inputs.sticks[axis]; }
float getFeedforward(int axis) { return 100 * inputs.sticks[axis]; }

/* Only the adapter of a policy that commands rates has these. */
__attribute__((weak)) float policySetpointRate(int axis) { return getSetpointRate(axis); }
__attribute__((weak)) float policyFeedforward(int axis) { return getFeedforward(axis); }

/* As in the real one, a levelling mode takes no notice of the roll and pitch rates. */
void pidController(const pidProfile_t *profile, timeUs_t now)
{
    for (int axis = 0; axis < 3; ++axis) {
        const float wanted = FLIGHT_MODE(ANGLE_MODE) && axis != FD_YAW ? 0 : policySetpointRate(axis);
        const float error = wanted - gyro.gyroADCf[axis];
        pidData[axis].I += 1e-7f * targetPidLooptime * error;
        pidData[axis].Sum = 0.2f * error + pidData[axis].I + policyFeedforward(axis);
    }
}

void mixTable(timeUs_t now)
{
    static const float quadX[4][3] = {{-1, 1, -1}, {-1, -1, 1}, {1, 1, 1}, {1, -1, -1}};
    for (int i = 0; i < 4; ++i) {
        const float mix = quadX[i][0] * pidData[0].Sum + quadX[i][1] * pidData[1].Sum - quadX[i][2] * pidData[2].Sum;
        const float share = (IS_SET(release_2026_6) ? rcCommand[THROTTLE] / 1000 - 1 : rcCommand[THROTTLE]) + mix / 1000;
        motor[i] = IS_SET(armed) ? getMotorOutputLow() + (getMotorOutputHigh() - getMotorOutputLow()) * share : 0;
    }
}

void tick(void)
{
    rcCommand[THROTTLE] = IS_SET(release_2026_6) ? 1000 + 1000 * inputs.throttle : inputs.throttle;
    flightModeFlags = (uint16_t)inputs.modes;
    policyPidController(0, 0);
    policyMixTable(0);
}
