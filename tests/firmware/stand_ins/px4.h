// Stands in for every header of PX4 that the module includes. A topic keeps its last message.
#pragma once
#include <stdint.h>

#define MODULE_NAME "mc_policy"
#define __EXPORT
#define PX4_OK 0
#define PX4_ERROR (-1)
#define PX4_ISFINITE __builtin_isfinite
#define PX4_INFO px4_log
#define PX4_ERR px4_log
void px4_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

typedef uint64_t hrt_abstime;
hrt_abstime hrt_absolute_time();
typedef const char *param_t;
#define PARAM_INVALID nullptr
param_t param_find(const char *name);
int param_get(param_t handle, float *value);
int param_get(param_t handle, int32_t *value);

struct Stamped { uint64_t timestamp, timestamp_sample; };
struct actuator_motors_s : Stamped { float control[12]; };
struct vehicle_thrust_setpoint_s : Stamped { float xyz[3]; };
struct vehicle_angular_velocity_s : Stamped { float xyz[3]; };
struct vehicle_attitude_s : Stamped { float q[4]; uint8_t quat_reset_counter; };
struct vehicle_local_position_s : Stamped {
	float x, y, z, vx, vy, vz;
	bool xy_valid, z_valid, v_xy_valid, v_z_valid;
	uint8_t xy_reset_counter, z_reset_counter;
};
struct trajectory_setpoint_s : Stamped { float position[3], velocity[3], acceleration[3], yaw; };
struct vehicle_land_detected_s : Stamped { bool landed; };
struct vehicle_status_s : Stamped {
	static constexpr uint8_t ARMING_STATE_ARMED = 2;
	uint64_t armed_time;
	uint8_t arming_state, nav_state, nav_state_user_intention;
};
struct register_ext_component_request_s : Stamped {
	static constexpr uint16_t LATEST_PX4_ROS2_API_VERSION = 1;
	uint64_t request_id;
	char name[25];
	uint16_t px4_ros2_api_version;
	bool register_arming_check, register_mode, request_offboard_setpoints;
};
struct register_ext_component_reply_s : Stamped { uint64_t request_id; bool success; int8_t arming_check_id, mode_id; };
struct arming_check_request_s : Stamped { uint8_t request_id; };
struct arming_check_reply_s : Stamped {
	uint8_t request_id, registration_id;
	bool can_arm_and_run, mode_req_angular_velocity, mode_req_attitude, mode_req_local_alt, mode_req_local_position;
};
struct vehicle_control_mode_s : Stamped {
	bool flag_control_allocation_enabled, flag_control_rates_enabled, flag_control_attitude_enabled, flag_control_manual_enabled;
	uint8_t source_id;
};
struct hover_thrust_estimate_s : Stamped { float hover_thrust; bool valid; };
struct vehicle_rates_setpoint_s : Stamped { float roll, pitch, yaw, thrust_body[3]; };
struct setpoint_config_s : Stamped {
	static constexpr uint16_t TYPE_DIRECT_ACTUATORS = 1, TYPE_RATES = 5;
	uint16_t type;
	uint8_t source_id;
	bool should_apply;
};
typedef vehicle_control_mode_s config_control_setpoints_s;

// Hidden, or every loaded copy of the module would share the topics.
template<typename T> struct __attribute__((visibility("hidden"))) Topic { static T message; static unsigned generation; };
template<typename T> T Topic<T>::message;
template<typename T> unsigned Topic<T>::generation;
#define ORB_ID(name) (&Topic<name##_s>::generation)

namespace px4
{
namespace wq_configurations { constexpr int rate_ctrl = 0; }

struct ScheduledWorkItem {
	static ScheduledWorkItem *item;
	hrt_abstime due{UINT64_MAX};
	ScheduledWorkItem(const char *, int) { item = this; }
	virtual ~ScheduledWorkItem() { item = nullptr; }
	virtual void Run() = 0;
	void ScheduleNow() { due = 0; }
	void ScheduleDelayed(uint32_t delay) { due = hrt_absolute_time() + delay; }
};
}

namespace uORB
{
struct Subscription {
	const unsigned *generation;
	unsigned seen{0};
	Subscription(const unsigned *topic) : generation(topic) {}
	template<typename T> bool update(T *message)
	{
		const bool updated = seen != *generation;
		seen = *generation;
		*message = Topic<T>::message;
		return updated;
	}
};

struct SubscriptionCallbackWorkItem : Subscription {
	SubscriptionCallbackWorkItem(px4::ScheduledWorkItem *, const unsigned *topic) : Subscription(topic) {}
	bool registerCallback() { return true; }
};

template<typename T> struct Publication {
	unsigned *generation;
	Publication(unsigned *topic) : generation(topic) {}
	void publish(const T &message) { Topic<T>::message = message; ++*generation; }
};
}
