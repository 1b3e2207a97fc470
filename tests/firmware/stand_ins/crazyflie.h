/* Stands in for every header of the Crazyflie firmware that the adapter includes. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define CONFIG_ENABLE_THRUST_BAT_COMPENSATED 1
#ifndef CF_MASS
#define CF_MASS 0.029f
#define THRUST_MAX 0.12f
#endif
#define THRUST_MIN 0.0128176f
#define ATTITUDE_RATE 500
#define RATE_DO_EXECUTE(hz, step) ((step) % (1000 / (hz)) == 0)

typedef uint32_t stabilizerStep_t;
typedef struct { float x, y, z; } vector_t;
typedef struct { float x, y, z, w; } quaternion_t;
typedef struct { float roll, pitch, yaw; } attitude_t;
typedef enum { modeDisable, modeAbs, modeVelocity } stab_mode_t;
typedef struct { vector_t gyro; } sensorData_t;
typedef struct { vector_t position, velocity; quaternion_t attitudeQuaternion; attitude_t attitude; } state_t;
typedef struct {
    vector_t position, velocity;
    attitude_t attitude;
    quaternion_t attitudeQuaternion;
    float thrust;
    struct { stab_mode_t x, y, z, yaw, quat; } mode;
    bool velocity_body;
    vector_t acceleration;
} setpoint_t;
typedef struct {
    union {
        struct { int16_t roll, pitch, yaw; float thrust; };
        float normalizedForces[4];
    };
    enum { controlModeLegacy, controlModeForceTorque, controlModeForce } controlMode;
} control_t;
typedef union { int32_t list[4]; } motors_thrust_uncapped_t;

void powerDistribution(const control_t *, motors_thrust_uncapped_t *);
void controllerOutOfTreeInit(void);
bool controllerOutOfTreeTest(void);
void controllerOutOfTree(control_t *, const setpoint_t *, const sensorData_t *, const state_t *, stabilizerStep_t);
void controllerPidInit(void);
bool controllerPidTest(void);
void controllerPid(control_t *, const setpoint_t *, const sensorData_t *, const state_t *, stabilizerStep_t);
void attitudeControllerCorrectRatePID(float, float, float, float, float, float);
void attitudeControllerGetActuatorOutput(int16_t *roll, int16_t *pitch, int16_t *yaw);
uint64_t usecTimestamp(void);
void consolePrintf(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define DEBUG_PRINT consolePrintf

/* Each parameter and log becomes a pointer that a test can find. */
#define FITS(name) _Static_assert(sizeof "policy" #name - 1 <= 24, "the name is too long");
#define PARAM_ADD(type, name, address) FITS(name) void *const param_##name = address;
#define LOG_ADD(type, name, address) FITS(name) void *const log_##name = address;
#define PARAM_GROUP_START(group)
#define PARAM_GROUP_STOP(group)
#define LOG_GROUP_START(group)
#define LOG_GROUP_STOP(group)
