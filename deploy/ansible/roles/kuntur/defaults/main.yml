# kuntur_site, the site's description on the control node, has no default.
kuntur_program: /opt/kuntur/bin/kuntur
kuntur_host: "{{ inventory_hostname }}"
kuntur_root: /
kuntur_start: true
