"""Our own CSV, for any other flight stack or a simulator."""

from codegen.errors import CodegenError
from trainer.identification.logs.log import Log, Signal
from trainer.identification.logs.table import ACCELERATIONS, RATES, SECONDS, Table

_GYRO, _ACCEL = ("gyro_x", "gyro_y", "gyro_z"), ("accel_x", "accel_y", "accel_z")
COLUMNS = ("time", "motor0", "motor1", "motor2", "motor3", *_GYRO, *_ACCEL)


def read(table: Table) -> Log:
    if table.has("motor4"):
        raise CodegenError("it has a column motor4; a quadrotor's are motor0 to motor3")
    rows = table.read(COLUMNS)
    time, motors = rows[:, 0] * table.scales(["time"], SECONDS, 1), rows[:, 1:5]
    if (outside := motors[(motors < -0.01) | (motors > 1.01)]).size:
        raise CodegenError(f"the motor commands must run from 0 to 1, and one is {outside[0]:g}")
    gyro = Signal.of(time, rows[:, 5:8] * table.scales(_GYRO, RATES, 1))
    accel = Signal.of(time, rows[:, 8:] * table.scales(_ACCEL, ACCELERATIONS, 1))
    # A row's command holds until the next row, so on average it acts half a row later.
    return Log("CSV", Signal.of(time + gyro.period / 2, motors), gyro, accel)
