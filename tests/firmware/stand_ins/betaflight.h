/* Stands in for every header of Betaflight that the adapter includes. A test sets `inputs`. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

extern struct inputs {
    float sticks[3], throttle, armed, selected, modes, failsafe, link_lost, crash_flip, launch_control, crash_recovery;
    float overflow, mixer, props_out, mode_3d, hover_throttle, no_accelerometer, no_position, no_heading, analog;
    float microseconds_per_call, release_2026_6, q[4];
} inputs;

#define M_PIf 3.14159265f
#define PWM_RANGE_MIN 1000
#define PWM_RANGE_MAX 2000
#define SWITCH_BOX 40
enum { FD_ROLL, FD_PITCH, FD_YAW, THROTTLE };
enum { ANGLE_MODE = 1, HORIZON_MODE = 2, MIXER_QUADX = 3, DEBUG_NONE = 0, THROTTLE_LOW = 0 };

typedef uint32_t timeUs_t;
typedef struct { int unused; } pidProfile_t;
typedef struct { float w, x, y, z; } quaternion_t;
typedef struct { struct { float x, y, z; } position, velocity; bool isValidXY, isValidZ; } positionEstimate3d_t;

extern struct gyro { float gyroADCf[3]; } gyro;
extern struct acc { struct { float v[3]; } accADC; struct { float acc_1G_rec; } dev; } acc;
extern struct pid { float I, Sum; } pidData[3];
extern float rcCommand[4], motor[8];
extern uint32_t targetPidLooptime;
extern uint16_t flightModeFlags;
extern uint8_t debugMode;
extern int16_t debug[8];

#define IS_SET(input) (inputs.input > 0.5f)
#define ARMING_FLAG(flag) IS_SET(armed)
#define IS_RC_MODE_ACTIVE(box) IS_SET(selected)
#define FLIGHT_MODE(mask) (flightModeFlags & (mask))
#define failsafeIsActive() IS_SET(failsafe)
#define rxAreFlightChannelsValid() (!IS_SET(link_lost))
#define isCrashFlipModeActive() IS_SET(crash_flip)
#define isLaunchControlActive() IS_SET(launch_control)
#define crashRecoveryModeActive() IS_SET(crash_recovery)
#define gyroOverflowDetected() IS_SET(overflow)
#define featureIsEnabled(feature) IS_SET(mode_3d)
#define sensors(sensor) (!IS_SET(no_accelerometer))
#define positionEstimatorIsHeadingRequired() true
#define imuIsHeadingValid() (!IS_SET(no_heading))
#define isMotorProtocolDshot() (!IS_SET(analog))
#define getMixerMode() ((int)inputs.mixer)
#define getMotorOutputLow() (IS_SET(analog) ? 1055.0f : 158.0f)
#define getMotorOutputHigh() (IS_SET(analog) ? 2000.0f : 2047.0f)
#define getRcDeflection(axis) inputs.sticks[axis]
#define calculateThrottleStatus() (inputs.throttle > 0.0f)
#define rxConfig() (&(struct { uint16_t mincheck; }){1050})
#define mixerConfig() (&(struct { bool yaw_motors_reversed; }){IS_SET(props_out)})
#define autopilotConfig() (&(struct { uint16_t hoverThrottle; }){(uint16_t)inputs.hover_throttle})

timeUs_t micros(void);
void getQuaternion(quaternion_t *q);
const positionEstimate3d_t *positionEstimatorGetEstimate(void);
void pidResetIterm(void);
void tasksInit(void), policyTasksInit(void);
void pidController(const pidProfile_t *, timeUs_t), policyPidController(const pidProfile_t *, timeUs_t);
void mixTable(timeUs_t), policyMixTable(timeUs_t);
float getSetpointRate(int), policySetpointRate(int), getFeedforward(int), policyFeedforward(int);
