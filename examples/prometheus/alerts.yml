# Alert rules for the /metrics of `fedprompt serve`, scraped as the job "fedprompt".
# Name this file under rule_files in prometheus.yml. `promtool test rules alerts-test.yml` tests it.
groups:
  - name: fedprompt
    rules:
      - alert: AggregatorDown
        expr: up{job="fedprompt"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The aggregator does not answer, so no other alert can fire.

      - alert: AggregatorUnhealthy
        expr: fedprompt_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The aggregator's broker, disk or a worker is failing. Its /health has the cause.

      - alert: DeviceOffline
        expr: fedprompt_device_online == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} is offline."

      # An offline device's cameras count as down too, but its own alert says enough.
      - alert: CameraDown
        expr: fedprompt_camera_connected == 0 unless on (device) fedprompt_device_online == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.camera }} on {{ $labels.device }} gives no video."

      - alert: CameraStalled
        expr: fedprompt_camera_frames_per_second == 0 and fedprompt_camera_connected == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} processes no frames of {{ $labels.camera }}."

      # Cars or animals at night can raise it for hours, but a day with people ends it.
      - alert: CameraFindsNobody
        expr: avg_over_time(fedprompt_camera_finds_nobody[1d]) > 0.5
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.camera }} on {{ $labels.device }} shows motion, but finds nobody."

      # Dropping frames is normal on a slow board. Too few left for tracking is not.
      - alert: CameraSlow
        expr: 0 < fedprompt_camera_frames_per_second < 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} processes under 3 frames a second of {{ $labels.camera }}."

      - alert: WorkerFailing
        expr: fedprompt_device_failed_workers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.device }} is failing. The status page has the cause."

      - alert: DiskLow
        expr: fedprompt_device_disk_free_bytes < 1e9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} has under 1 GB free."

      - alert: EventsLate
        expr: fedprompt_device_delivery_delay_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.device }} have waited for over 5 minutes."

      - alert: GalleryBehind
        expr: fedprompt_device_gallery_round != fedprompt_device_serving_round
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The gallery of {{ $labels.device }} still matches with earlier prompts."

      - alert: PromptsTurnedDown
        expr: fedprompt_devices_kept_old_prompts > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Devices keep their old prompts, as the new ones score worse there.

      - alert: NoRounds
        expr: time() - fedprompt_last_round_timestamp_seconds > 86400
        labels: {severity: warning}
        annotations:
          summary: No round has closed for a day. `fedprompt status` says what it waits for.
