#!/bin/sh
# Makes a machine for the manual's commands, as the first process of new mount and PID namespaces.
# The arguments are its name, the folder of the programs under test, and an ssh key that all machines share.
set -eu
[ $$ = 1 ] # Anywhere else, this script would take over the real system.
name=$1 programs=$2 key=$3

# Nothing that a page's commands write reaches the real system.
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/programs /run/sshd /run/lock
for program in hipd hipctl hipfw; do
    touch /run/programs/$program
    mount --bind "$programs/$program" /run/programs/$program
done
cp "$key" /run/key
cp "$key.pub" /run/key.pub
for folder in /etc /var; do
    mkdir -p /run/upper$folder /run/work$folder
    mount -t overlay -o lowerdir=$folder,upperdir=/run/upper$folder,workdir=/run/work$folder overlay $folder
done
for folder in /home /usr/local/bin /dev/net; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
mknod -m 666 /dev/net/tun c 10 200
rm -rf /etc/hipd /var/lib/hipd /etc/resolv.conf
ln -s /run/programs/* /usr/local/bin

hostname "$name"
printf '127.0.0.1 localhost %s\n198.51.100.80 www.example.org\n' "$name" >/etc/hosts
echo 'nameserver 198.51.100.80' >/etc/resolv.conf
echo '0 65535' >/proc/sys/net/ipv4/ping_group_range

useradd --no-log-init --create-home --user-group --password '*' reader
printf 'root ALL=(ALL) ALL\nreader ALL=(ALL) NOPASSWD: ALL\nDefaults !pam_session\n' >/etc/sudoers
install -d -o reader /home/reader/.ssh
install -m 600 -o reader /run/key /home/reader/.ssh/id_ed25519
install -m 600 -o reader /run/key.pub /home/reader/.ssh/authorized_keys
printf 'StrictHostKeyChecking no\nLogLevel ERROR\n' >/etc/ssh/ssh_config
printf 'HostKey /run/key\nSubsystem sftp internal-sftp\n' >/etc/ssh/sshd_config

# The seeded identity gives each machine the HIT that the pages show.
install -D -m 600 identity.pem /var/lib/hipd/identity.pem
install -m 600 -o reader identity.pem /home/reader

echo ready
exec sleep infinity
