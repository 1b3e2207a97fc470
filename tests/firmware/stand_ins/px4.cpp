// Stands in for PX4's estimator, commander and parameters. A test sets `inputs`, and calls `tick`.
#include <stdio.h>
#include <string.h>

#include "px4.h"

constexpr uint8_t POSITION_MODE = 2, EXTERNAL_MODE = 23, ARMING_CHECK = 3;

extern "C" {
struct {
	float position[3], velocity[3], q[4], rates[3], setpoint[7];
	float rotors[4][3], rotor_count, thrust_model;
	float armed, selected, failsafe, landed, resets, position_valid;
	float sends_rates, sends_attitude, sends_position, sends_setpoint;
	float reversible, dshot_3d, microseconds_per_call, hover_parameter, hover_estimate, claim_delay, acceleration;
} inputs;
struct { float motors[12], thrust, published, can_run, claimed, rates[4]; } outputs;
void tick(uint32_t microseconds);
}

static hrt_abstime now = 1000000;
px4::ScheduledWorkItem *px4::ScheduledWorkItem::item;

hrt_abstime hrt_absolute_time() { return now += (hrt_abstime)inputs.microseconds_per_call; }
void px4_log(const char *, ...) {}

// With `dshot_3d` at 0 the board has no DShot driver, and below 0 its 3D mode is off.
param_t param_find(const char *name) { return inputs.dshot_3d || strcmp(name, "DSHOT_3D_ENABLE") ? name : PARAM_INVALID; }

int param_get(const char *name, int32_t *value)
{
	if (strcmp(name, "CA_R_REV") == 0) {
		*value = (int32_t)inputs.reversible;
		return PX4_OK;
	}

	if (strcmp(name, "DSHOT_3D_ENABLE") == 0) {
		*value = inputs.dshot_3d > 0;
		return PX4_OK;
	}

	*value = (int32_t)inputs.rotor_count;
	return strcmp(name, "CA_ROTOR_COUNT");
}

int param_get(const char *name, float *value)
{
	int rotor;
	char what[3];

	if (sscanf(name, "CA_ROTOR%d_%2s", &rotor, what) == 2) {
		*value = inputs.rotors[rotor][(strstr("PXPYKM", what) - "PXPYKM") / 2];
		return PX4_OK;
	}

	if (strcmp(name, "MPC_THR_HOVER") == 0) {
		*value = inputs.hover_parameter;
		return PX4_OK;
	}

	*value = inputs.thrust_model;
	return strcmp(name, "THR_MDL_FAC");
}

template<typename T> T &send()
{
	++Topic<T>::generation;
	Topic<T>::message.timestamp = Topic<T>::message.timestamp_sample = now;
	return Topic<T>::message;
}

static void estimate()
{
	if (inputs.sends_rates) {
		memcpy(send<vehicle_angular_velocity_s>().xyz, inputs.rates, sizeof inputs.rates);
	}

	if (inputs.sends_attitude) {
		memcpy(send<vehicle_attitude_s>().q, inputs.q, sizeof inputs.q);
	}

	if (inputs.sends_position) {
		auto &p = send<vehicle_local_position_s>();
		p.x = inputs.position[0], p.y = inputs.position[1], p.z = inputs.position[2];
		p.vx = inputs.velocity[0], p.vy = inputs.velocity[1], p.vz = inputs.velocity[2];
		p.xy_valid = p.z_valid = p.v_xy_valid = p.v_z_valid = inputs.position_valid;
		p.xy_reset_counter = (uint8_t)inputs.resets;
	}

	if (inputs.sends_setpoint) {
		auto &s = send<trajectory_setpoint_s>();
		memcpy(s.position, inputs.setpoint, sizeof s.position);
		memcpy(s.velocity, inputs.setpoint + 3, sizeof s.velocity);
		s.acceleration[0] = s.acceleration[1] = s.acceleration[2] = inputs.acceleration;
		s.yaw = inputs.setpoint[6];
	}

	auto &hover = send<hover_thrust_estimate_s>();
	hover.hover_thrust = inputs.hover_estimate, hover.valid = inputs.hover_estimate > 0;
	send<vehicle_land_detected_s>().landed = inputs.landed;
}

static void command()
{
	auto &status = send<vehicle_status_s>();
	status.armed_time = !inputs.armed ? 0 : status.armed_time ? status.armed_time : now;
	status.arming_state = inputs.armed ? 2 : 1;
	status.nav_state_user_intention = inputs.selected ? EXTERNAL_MODE : POSITION_MODE;
	status.nav_state = inputs.selected && !inputs.failsafe ? EXTERNAL_MODE : POSITION_MODE;

	// An external mode runs on all of PX4's controllers until its claim has been seen.
	const auto &claim = Topic<setpoint_config_s>::message;
	outputs.claimed = status.nav_state == EXTERNAL_MODE && claim.source_id == EXTERNAL_MODE && claim.should_apply
			  && now >= claim.timestamp + (hrt_abstime)inputs.claim_delay;
	auto &mode = send<vehicle_control_mode_s>();
	mode.flag_control_attitude_enabled = !outputs.claimed;
	mode.flag_control_allocation_enabled = mode.flag_control_rates_enabled = !outputs.claimed || claim.type == 5;

	auto &request = Topic<register_ext_component_request_s>::message;

	if (request.register_mode && request.register_arming_check && request.request_offboard_setpoints) {
		auto &reply = send<register_ext_component_reply_s>();
		reply.request_id = request.request_id, reply.success = true;
		reply.mode_id = EXTERNAL_MODE, reply.arming_check_id = ARMING_CHECK;
		request = {};
	}

	if (now > Topic<arming_check_request_s>::message.timestamp + 300000) {
		++send<arming_check_request_s>().request_id;
	}
}

void tick(uint32_t microseconds)
{
	now += microseconds;
	estimate();
	command();

	if (inputs.sends_rates || now >= px4::ScheduledWorkItem::item->due) {
		px4::ScheduledWorkItem::item->Run();
	}

	memcpy(outputs.motors, Topic<actuator_motors_s>::message.control, sizeof outputs.motors);
	const auto &rates = Topic<vehicle_rates_setpoint_s>::message;
	outputs.rates[0] = rates.roll, outputs.rates[1] = rates.pitch, outputs.rates[2] = rates.yaw, outputs.rates[3] = rates.thrust_body[2];
	outputs.published = Topic<actuator_motors_s>::message.timestamp == now || rates.timestamp == now;
	outputs.thrust = -Topic<vehicle_thrust_setpoint_s>::message.xyz[2];
	const auto &reply = Topic<arming_check_reply_s>::message;

	if (reply.registration_id == ARMING_CHECK && reply.request_id == Topic<arming_check_request_s>::message.request_id) {
		outputs.can_run = reply.can_arm_and_run;
	}
}
