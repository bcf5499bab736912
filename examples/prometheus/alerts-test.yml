# The device "good" must raise nothing. Every other series is one fault.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="fedprompt"}', values: 1x70 0x10}
      - {series: fedprompt_round, values: 4x70 stale}
      - {series: fedprompt_healthy, values: 0x70 stale}
      - {series: fedprompt_devices_kept_old_prompts, values: 1x70 stale}
      - {series: fedprompt_last_round_timestamp_seconds, values: -90000x70 stale}
      - {series: 'fedprompt_device_online{device="good"}', values: 1x70 stale}
      - {series: 'fedprompt_device_online{device="off"}', values: 0x70 stale}
      - {series: 'fedprompt_camera_connected{device="off",camera="a"}', values: 0x70 stale}
      - {series: 'fedprompt_camera_connected{device="good",camera="a"}', values: 1x70 stale}
      - {series: 'fedprompt_camera_connected{device="bad",camera="down"}', values: 0x70 stale}
      - {series: 'fedprompt_camera_connected{device="bad",camera="stalled"}', values: 1x70 stale}
      - {series: 'fedprompt_camera_frames_per_second{device="good",camera="a"}', values: 12x70 stale}
      - {series: 'fedprompt_camera_frames_per_second{device="bad",camera="down"}', values: 0x70 stale}
      - {series: 'fedprompt_camera_frames_per_second{device="bad",camera="stalled"}', values: 0x70 stale}
      - {series: 'fedprompt_camera_frames_per_second{device="bad",camera="slow"}', values: 1x70 stale}
      - {series: 'fedprompt_device_failed_workers{device="good"}', values: 0x70 stale}
      - {series: 'fedprompt_device_failed_workers{device="bad"}', values: 1x70 stale}
      - {series: 'fedprompt_device_disk_free_bytes{device="good"}', values: 9e9x70 stale}
      - {series: 'fedprompt_device_disk_free_bytes{device="bad"}', values: 9e6x70 stale}
      - {series: 'fedprompt_device_delivery_delay_seconds{device="good"}', values: 0x70 stale}
      - {series: 'fedprompt_device_delivery_delay_seconds{device="bad"}', values: 0+60x70 stale}
      - {series: 'fedprompt_device_serving_round{device="good"}', values: 4x70 stale}
      - {series: 'fedprompt_device_gallery_round{device="good"}', values: 3x60 4x9 stale}
      - {series: 'fedprompt_device_serving_round{device="bad"}', values: 4x70 stale}
      - {series: 'fedprompt_device_gallery_round{device="bad"}', values: 3x70 stale}
    promql_expr_test:
      - expr: count by (alertname, device, camera) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="AggregatorUnhealthy"}', value: 1}
          - {labels: '{alertname="DeviceOffline",device="off"}', value: 1}
          - {labels: '{alertname="CameraDown",device="bad",camera="down"}', value: 1}
          - {labels: '{alertname="CameraStalled",device="bad",camera="stalled"}', value: 1}
          - {labels: '{alertname="CameraSlow",device="bad",camera="slow"}', value: 1}
          - {labels: '{alertname="WorkerFailing",device="bad"}', value: 1}
          - {labels: '{alertname="DiskLow",device="bad"}', value: 1}
          - {labels: '{alertname="EventsLate",device="bad"}', value: 1}
          - {labels: '{alertname="GalleryBehind",device="bad"}', value: 1}
          - {labels: '{alertname="PromptsTurnedDown"}', value: 1}
          - {labels: '{alertname="NoRounds"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="AggregatorDown"}', value: 1}
  - interval: 1h
    input_series:
      - {series: 'fedprompt_camera_finds_nobody{device="good",camera="cars at night"}', values: 0x15 1x7 0x15 1x7}
      - {series: 'fedprompt_camera_finds_nobody{device="bad",camera="overhead"}', values: 1x19 0x3 1x19 0x3}
    promql_expr_test:
      - expr: count by (alertname, device, camera) (ALERTS{alertstate="firing"})
        eval_time: 47h
        exp_samples:
          - {labels: '{alertname="CameraFindsNobody",device="bad",camera="overhead"}', value: 1}
