# Installs or upgrades the agent on Linux workstations, from a folder of wheels. See docs/install.md.
- name: gpufleet's agent
  hosts: workstations
  become: true
  gather_facts: false
  vars:
    token: "{{ lookup('env', 'GPUFLEET_JOIN') }}"
  tasks:
    - name: Copy the wheels
      ansible.builtin.copy:
        src: "{{ gpufleet_wheels }}/"
        dest: /opt/gpufleet-wheels/
        mode: "0644"
        directory_mode: "0755"

    - name: Install them
      ansible.builtin.pip:
        name: gpufleet
        state: latest
        extra_args: --no-index --find-links /opt/gpufleet-wheels
        virtualenv: /opt/gpufleet
        virtualenv_command: python3 -m venv
        umask: "0022"

    # On standard input, because Ansible puts a task's variables on a command line.
    - name: Join, and start the service
      ansible.builtin.command:
        cmd: /opt/gpufleet/bin/gpufleet service install {{ '--join-file -' if token else '' }}
        stdin: "{{ token }}"
      no_log: true
      register: installed
      failed_when: false

    - name: Say how it went
      ansible.builtin.debug:
        msg: "{{ installed.stdout | default('') or installed.stderr | default(installed.msg) }}"
      failed_when: installed.rc != 0
