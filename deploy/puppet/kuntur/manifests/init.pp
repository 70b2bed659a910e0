# @summary Makes this host's kuntur.toml and systemd units from the site's description.
# @param source The description, such as puppet:///modules/profile/site.toml.
# @param copy Where the host keeps it.
# @param root A folder that stands for /.
# @param start Whether systemd then enables and starts it, or reloads it.
class kuntur (
  String  $source,
  String  $program = '/opt/kuntur/bin/kuntur',
  String  $host    = $trusted['certname'],
  String  $copy    = '/etc/kuntur-site.toml',
  String  $root    = '/',
  Boolean $start   = true,
) {
  file { $copy:
    ensure => file,
    source => $source,
    mode   => '0600',
  }

  $where = [$copy, '--host', $host, '--root', $root]
  $then = $start ? { true => ['--start'], false => [] }

  exec { 'kuntur deploy':
    command   => [$program, 'deploy', 'apply', '--yes'] + $where + $then,
    unless    => [[$program, 'deploy', 'diff', '--exit-code'] + $where],
    path      => ['/usr/bin', '/usr/sbin', '/bin', '/sbin'],
    logoutput => true,
    timeout   => 1000,
    require   => File[$copy],
  }
}
