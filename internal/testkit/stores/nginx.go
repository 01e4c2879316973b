package stores

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Tokens that an Nginx accepts.
const (
	ReadWriteToken = "READ-WRITE-TOKEN"
	ReadOnlyToken  = "READ-ONLY-TOKEN"
)

// NginxRights and NginxLocation are the configuration that docs/kernelcd.md recommends.
const (
	NginxRights = `map "$request_method $http_authorization" $kernelc_allowed {
    "~^(GET|HEAD|PUT) Bearer READ-WRITE-TOKEN$" 1;
    "~^(GET|HEAD) Bearer READ-ONLY-TOKEN$"      1;
}`
	NginxLocation = `    location /v1/ {
        if ($kernelc_allowed != 1) { return 403; }
        dav_methods PUT;
        create_full_put_path on;
        client_max_body_size 64m;
        log_not_found off;
    }`
)

// The user line lets workers into a private directory under root, and is ignored otherwise.
// sendfile stays off, since it slows nginx down on files of a few kilobytes.
const nginxConfig = `daemon off; user root; pid pid; worker_processes auto;
events { worker_connections 1024; }
http {
access_log off; keepalive_requests 1000000000;
client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
%s
server { listen %s; root files;
%s
}}
`

// Nginx is an nginx that acts as a cache server.
type Nginx struct {
	Server
	URL  string
	Root string // the directory that it serves
}

// FindNginx returns the path of nginx, which Debian keeps off a user's PATH.
func FindNginx() (string, error) {
	if path, err := exec.LookPath("nginx"); err == nil {
		return path, nil
	}
	return exec.LookPath("/usr/sbin/nginx")
}

// StartNginx runs the nginx at path, with all its files in dir.
func StartNginx(path, dir string) (*Nginx, error) {
	// SIGKILL would leave its workers behind.
	n := &Nginx{Server: Server{Addr: FreeAddr(), dir: dir, signal: syscall.SIGTERM}, Root: filepath.Join(dir, "files")}
	n.URL = "http://" + n.Addr
	conf := filepath.Join(dir, "nginx.conf")
	text := fmt.Appendf(nil, nginxConfig, NginxRights, n.Addr, NginxLocation)
	if err := errors.Join(os.MkdirAll(n.Root, 0o700), os.WriteFile(conf, text, 0o600)); err != nil {
		return nil, err
	}
	n.argv = []string{path, "-p", dir, "-c", conf, "-e", "stderr"}
	// nginx writes its process id once it has the port.
	n.ready = func() error {
		_, err := os.Stat(filepath.Join(dir, "pid"))
		return err
	}
	return n, n.Start()
}
