# Example rules, for a scrape job named kuntur.
groups:
  - name: kuntur
    rules:
      - alert: KunturDown
        expr: up{job="kuntur"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Kuntur does not answer at {{ $labels.instance }}"}
      - alert: KunturServiceDown
        expr: kuntur_service_up == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.service }} is not running"}
      - alert: KunturEntryFailing
        expr: kuntur_entry_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Pilots fail at {{ $labels.entry }}"}
      - alert: KunturJobsStarve
        expr: kuntur_jobs{state="idle"} > 0 and ignoring(state) kuntur_jobs{state="running"} == 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Jobs wait, and none runs"}
      - alert: KunturCoresIdle
        expr: kuntur_cores{state="idle"} > 100 and ignoring(state) kuntur_cores{state="idle"} > ignoring(state) kuntur_cores{state="used"}
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Over half of the pool's cores stand idle"}
      - alert: KunturProbeCritical
        expr: kuntur_probe_status{status="CRITICAL"} == 1
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "The probe {{ $labels.probe }} is critical"}
