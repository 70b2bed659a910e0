# The description goes by standard input, so that --check judges the new one, and the host keeps no copy.
- name: Make the host's files from the site's description
  ansible.builtin.command:
    argv: "{{ [kuntur_program, 'deploy'] + verb + ['/dev/stdin', '--host', kuntur_host, '--root', kuntur_root, '--json'] }}"
    stdin: "{{ lookup('ansible.builtin.file', kuntur_site) }}"
  vars:
    verb: "{{ ['diff'] if ansible_check_mode else ['apply', '--yes'] + (['--start'] if kuntur_start | bool else []) }}"
  check_mode: false
  register: kuntur_deployed
  changed_when: kuntur_deployed.rc == 0 and (kuntur_deployed.stdout | from_json).changes | length > 0

- name: Show the difference
  ansible.builtin.debug:
    msg: "{{ (kuntur_deployed.stdout | from_json).changes | map(attribute='diff') | map('split', '\n') | flatten }}"
  when: kuntur_deployed is changed
