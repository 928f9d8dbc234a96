"""An array of real cameras, over either transport."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from common.errors import PlenorigError
from drivers.array import CameraArray
from drivers.frames import CameraHealth, CameraInfo, FrameSet
from drivers.genicam import configuration
from drivers.genicam.acquisition import AcquisitionSession, FrameSetQueue
from drivers.genicam.bandwidth import allocate_bandwidth
from drivers.genicam.transport import CameraNodes, DeviceError, Transport
from drivers.genicam.triggering import TriggerRole, assign_trigger_role, configure_trigger
from drivers.settings import ArraySettings, CameraSettings

RETRY_DELAYS_S = (0.2, 0.4, 0.8, 1.6)
"""Cameras reappear with a delay after another program releases them."""
IN_USE_HINT = "close SpinView and any other program that uses it"


class GenICamArray(CameraArray):
    """Owns `transport`, and closes it even if construction fails.

    Without `serials`, every detected camera is used. A rate that exceeds the capacity of the cameras or their
    links is lowered if `fit_rate` is set, and otherwise raises `RateError`.
    """

    def __init__(
        self,
        transport: Transport,
        serials: Sequence[str] | None = None,
        settings: ArraySettings | None = None,
        *,
        fit_rate: bool = False,
    ) -> None:
        self.kind, self._transport = transport.kind, transport
        self.roles: dict[str, TriggerRole] = {}
        self.actual = {}
        self._nodes: dict[str, CameraNodes] = {}
        self._session: AcquisitionSession | None = None
        self._applied_settings: ArraySettings | None = None
        self._control_lock = threading.RLock()
        self._stop_event = threading.Event()
        try:
            if serials and len(set(serials)) < len(serials):
                raise PlenorigError(f"a serial number is given twice in {', '.join(serials)}")
            self._connect_cameras(serials, RETRY_DELAYS_S)
            serials = serials or sorted(self._nodes)
            self.cameras = tuple(_read_camera_info(self._nodes[serial]) for serial in serials)
            self._queue = FrameSetQueue(self.names)
            self._apply_initial_settings(settings or ArraySettings(), fit_rate)
        except BaseException:
            self.close()
            raise

    def health(self) -> dict[str, CameraHealth]:
        return self._queue.get_health()

    def advice(self, name: str) -> str:
        health, role = self.health()[name], self.roles[name]
        if health.state == "unplugged":
            return "check its cable and power"
        if health.incomplete or health.dropped:
            return "check its cable, or lower the rate"
        if role.source and role.source.startswith("Line"):
            return f"check the trigger wire to its {role.source}"
        return IN_USE_HINT if health.state == "silent" else "lower the rate"

    # Opening and closing

    def _connect_cameras(self, serials: Sequence[str] | None, delays_s: Sequence[float]) -> None:
        """Open those of `serials` that are not yet open, retrying after each of `delays_s`."""
        for delay_s in delays_s:
            with suppress(DeviceError):
                return self._connect_cameras(serials, ())
            time.sleep(delay_s)
        devices = {camera.serial: camera for camera in self._transport.find_devices()}
        if not devices and not serials:
            raise DeviceError("no cameras were found; check their cables and power, then run plenorig doctor")
        for serial in serials or devices:
            if serial in self._nodes:
                continue
            if serial not in devices:
                raise DeviceError(f"camera {serial} was not found; connected: {', '.join(devices) or 'none'}")
            try:
                self._nodes[serial] = CameraNodes(devices[serial], self._transport.open_device(serial))
            except DeviceError as error:
                raise DeviceError(f"camera {serial} did not open; {IN_USE_HINT} ({error})") from None
        return None

    def _close(self) -> None:
        while self._nodes:
            _, nodes = self._nodes.popitem()
            with suppress(PlenorigError):  # In trigger mode, a camera appears frozen to other programs.
                nodes.try_write_node("TriggerMode", "Off")
            nodes.device.close()
        self._transport.close()

    # Settings

    def _apply_initial_settings(self, settings: ArraySettings, fit_rate: bool) -> None:
        while True:
            try:
                return self.apply(settings)
            except configuration.RateError as error:
                if not fit_rate or not 0 < error.achievable_hz < settings.rate_hz:
                    raise
                settings = replace(settings, rate_hz=int(error.achievable_hz) or error.achievable_hz)

    def _apply(self, settings: ArraySettings) -> None:
        for name in self.names:
            settings.require_exposure_fits(name, settings.of(name).exposure_us)
        with self._control_lock:
            previous = self._applied_settings
            if previous and not self.running:
                self._remove_disconnected_cameras()
            is_live = previous is not None and _clear_live_values(previous) == _clear_live_values(settings)
            apply_change = self._adjust_live_settings if is_live else self._restart_with_settings
            try:
                apply_change(settings)
            except PlenorigError:
                if previous:
                    apply_change(previous)
                raise

    def _adjust_live_settings(self, settings: ArraySettings) -> None:
        """Change exposure, gain and white balance without stopping."""
        actual = dict(self.actual)
        for nodes in self._iterate_connected_cameras():
            with nodes.lock:
                configuration.set_exposure(nodes, settings.of(nodes.name))
                if self.roles[nodes.name].is_free_running:
                    configuration.get_resulting_rate(nodes, settings.rate_hz)
                actual[nodes.name] = configuration.read_settings(nodes, settings.of(nodes.name))
        self.actual, self._applied_settings = actual, settings
        if self._session:
            self._session.update_settings(self.rate_hz, actual)

    def _restart_with_settings(self, settings: ArraySettings) -> None:
        self._stop_session()
        if self.running:
            self._remove_disconnected_cameras()
        self._configure_cameras(settings)
        if self.running:
            self._start_session()

    def _configure_cameras(self, settings: ArraySettings) -> None:
        cameras = list(self._iterate_connected_cameras())
        roles = {nodes.name: assign_trigger_role(nodes, settings, self.names) for nodes in cameras}
        for nodes in cameras:
            configuration.reset_camera(nodes)
            configuration.set_image_format(nodes, settings.of(nodes.name))
            configuration.disable_image_processing(nodes)
            configuration.enable_chunks(nodes)
            if nodes.info.bus == "GigE":
                nodes.device.optimize_packet_size()
        allocate_bandwidth(cameras, settings.rate_hz, settings.link_mb_s)
        actual, rate_hz = dict(self.actual), settings.rate_hz
        for nodes in cameras:
            role = roles[nodes.name]
            configuration.set_rate_limit_enabled(nodes, False)
            configuration.set_exposure(nodes, settings.of(nodes.name))
            resulting_hz = configuration.set_rate(nodes, settings.rate_hz, free_running=role.is_free_running)
            rate_hz = resulting_hz if role.is_free_running else rate_hz
            configure_trigger(nodes, role)
            nodes.write_node("AcquisitionMode", "Continuous")
            actual[nodes.name] = configuration.read_settings(nodes, settings.of(nodes.name))
        self.roles, self.actual, self.rate_hz = self.roles | roles, actual, rate_hz
        self._applied_settings = settings

    def _iterate_connected_cameras(self) -> Iterator[CameraNodes]:
        disconnected = self._session.disconnected_names if self._session else ()
        return (self._nodes[name] for name in self.names if name in self._nodes and name not in disconnected)

    # Streaming

    def _start(self) -> None:
        self._remove_disconnected_cameras()
        if len(self._nodes) < len(self.names):
            self._applied_settings = None  # Remains None on failure, so that the next start retries.
            self._connect_cameras(self.names, RETRY_DELAYS_S)
        if self._applied_settings is None:
            self._configure_cameras(self.settings)
        self._queue = FrameSetQueue(self.names)
        self._start_session()
        self._stop_event.clear()
        self._watchdog = threading.Thread(target=self._run_watchdog, name="camera watchdog", daemon=True)
        self._watchdog.start()

    def _stop(self) -> None:
        self._stop_event.set()
        self._watchdog.join()
        self._stop_session()

    def _start_session(self) -> None:
        sync = (self._applied_settings or self.settings).sync
        cameras = list(self._iterate_connected_cameras())
        session = AcquisitionSession(cameras, self.roles, self._queue, sync, self.rate_hz, self.actual)
        session.start_cameras(self._transport)
        self._session = session

    def _stop_session(self) -> None:
        if session := self._session:
            session.stop_cameras()
            self._session = None

    def _remove_disconnected_cameras(self) -> None:
        """Close and remove the cameras that do not respond. The session must be stopped."""
        for name, nodes in list(self._nodes.items()):
            try:
                nodes.device.get_value("Width")
            except DeviceError:
                self._nodes.pop(name).device.close()
                with self._queue.lock_matcher() as matcher:
                    matcher.mark_unplugged(name)

    def _run_watchdog(self) -> None:
        """Poll for disconnected cameras with exponential backoff; restart the array when one reconnects."""
        failure_count = 0
        while not self._stop_event.wait(RETRY_DELAYS_S[min(failure_count, len(RETRY_DELAYS_S) - 1)]):
            try:
                with self._control_lock:
                    self._reconnect_cameras()
                failure_count = 0
            except PlenorigError:
                failure_count += 1
            except Exception as error:
                return self._queue.report_error(error)
        return None

    def _reconnect_cameras(self) -> None:
        session = self._session
        if session:
            for name in session.disconnected_names & self._nodes.keys():  # Reconnecting needs a new handle.
                session.release_camera(name)
                self._nodes.pop(name).device.close()
        absent = [name for name in self.names if name not in self._nodes]
        if session and not absent:
            return
        for name in absent:
            with suppress(DeviceError):
                self._connect_cameras([name], ())
        if session and not self._nodes.keys() & absent:
            raise DeviceError(f"camera {absent[0]} is still disconnected")
        settings = self._applied_settings or self.settings
        try:
            self._restart_with_settings(settings)
        except PlenorigError:  # A reconnected camera that fails must not stop the others.
            for name in self._nodes.keys() & absent:
                self._nodes.pop(name).device.close()
            self._restart_with_settings(settings)
            raise

    def _read(self, timeout_s: float) -> FrameSet | None:
        return self._queue.pop_set(timeout_s)

    def discard_backlog(self, keep: int = 0) -> None:
        self._queue.discard_sets(keep)

    def _get_time_ns(self) -> int:
        return time.perf_counter_ns()


def _read_camera_info(nodes: CameraNodes) -> CameraInfo:
    size = (
        nodes.get_integer(nodes.find_node("SensorWidth", "WidthMax", "Width")),
        nodes.get_integer(nodes.find_node("SensorHeight", "HeightMax", "Height")),
    )
    return CameraInfo(nodes.name, nodes.info.serial, nodes.info.model, size)


def _clear_live_values(settings: ArraySettings) -> ArraySettings:
    """Return `settings` with defaults for the values that can change while streaming."""
    default = CameraSettings()
    return settings.changed(exposure_us=default.exposure_us, gain_db=0.0, white_balance=default.white_balance)
