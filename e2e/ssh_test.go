package e2e

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

func newSSHKey(t *testing.T) (ed25519.PrivateKey, ssh.Signer) {
	t.Helper()
	_, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	return key, must(ssh.NewSignerFromKey(key))(t)
}

// listen hands each connection to handle, until the test ends.
func listen(t *testing.T, network, address string, handle func(net.Conn)) string {
	t.Helper()
	listener := must(net.Listen(network, address))(t)
	t.Cleanup(func() { check(t, listener.Close()) })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer connection.Close()
				handle(connection)
			}()
		}
	}()
	return listener.Addr().String()
}

// sshServer runs git upload-pack on one repository for the holder of a key.
func sshServer(t *testing.T, repository string, host ssh.Signer, user ssh.PublicKey) string {
	t.Helper()
	config := &ssh.ServerConfig{PublicKeyCallback: func(meta ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if meta.User() != "git" || !slices.Equal(key.Marshal(), user.Marshal()) {
			return nil, errors.New("unknown key")
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(host)
	return listen(t, "tcp", "127.0.0.1:0", func(connection net.Conn) {
		_, channels, requests, err := ssh.NewServerConn(connection, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(requests)
		for opening := range channels {
			if channel, requests, err := opening.Accept(); err == nil {
				uploadPack(repository, channel, requests)
			}
		}
	})
}

func uploadPack(repository string, channel ssh.Channel, requests <-chan *ssh.Request) {
	defer channel.Close()
	for request := range requests {
		if request.Reply(request.Type == "exec", nil) != nil || request.Type != "exec" {
			continue
		}
		command := exec.Command("git", "upload-pack", repository)
		command.Stdout, command.Stderr = channel, channel.Stderr()
		if input, err := command.StdinPipe(); err == nil {
			go func() { _, _ = io.Copy(input, channel); _ = input.Close() }()
			_ = command.Run() // The client sees what went wrong.
		}
		_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
		return
	}
}

func TestGitOverSSH(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.version("1")
	key, user := newSSHKey(t)
	strangerKey, stranger := newSSHKey(t)
	_, host := newSSHKey(t)
	address := sshServer(t, g.Dir, host, user.PublicKey())
	known := func(address string, key ssh.Signer) string {
		return knownhosts.Line([]string{address}, key.PublicKey()) + "\n"
	}
	identity := func(block *pem.Block, err error) string { return string(pem.EncodeToMemory(must(block, err)(t))) }
	w.flags = append(w.flags, "--source=ssh://git@"+address+"/shop", w.auth(files{"identity": identity(ssh.MarshalPrivateKey(key, ""))}))

	w.refuses(nil, "known_hosts")
	w.auth(files{"known_hosts": known(address, stranger)})
	w.refuses(nil, "host key")
	w.auth(files{"known_hosts": known(address, host)})
	w.deploys("1", "")

	g.version("2")
	w.auth(files{"identity": identity(ssh.MarshalPrivateKey(strangerKey, ""))})
	w.refuses(nil, "authentication failed")
	w.auth(files{"identity": identity(ssh.MarshalPrivateKeyWithPassphrase(key, "", []byte("open sesame")))})
	w.refuses(nil, "passphrase")
	w.auth(files{"password": "open sesame\n"})
	w.deploys("2", "")

	g.version("3")
	w.auth(files{"identity": "", "password": "", "known_hosts": ""})
	w.file(".ssh/known_hosts", known(address, host))
	keyring := agent.NewKeyring()
	check(t, keyring.Add(agent.AddedKey{PrivateKey: key}))
	w.env = append(w.env, "SSH_AUTH_SOCK="+listen(t, "unix", filepath.Join(t.TempDir(), "a"), func(c net.Conn) { _ = agent.ServeAgent(keyring, c) }))
	w.deploys("3", "")

	silent := listen(t, "tcp", "127.0.0.1:0", func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })
	w.refuses([]string{"--source=ssh://git@" + silent + "/shop", "--timeout=2s"}, "--timeout")
}

func TestSignedCommitsAndTags(t *testing.T) {
	for name, newKey := range map[string]func(w *world, g *gitServer, name string) (publicKey string){
		"SSH": func(w *world, g *gitServer, name string) string {
			tool(w.T, w.home, nil, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name)
			g.run("config", "gpg.format", "ssh")
			g.run("config", "user.signingKey", filepath.Join(w.home, name))
			return filepath.Join(w.home, name+".pub")
		},
		"PGP": func(w *world, g *gitServer, name string) string {
			program(w.T, "gpg")
			home := must(os.MkdirTemp("", "gpg"))(w.T) // Short, as the agent's socket is in it.
			g.Env = []string{"GNUPGHOME=" + home}
			w.Cleanup(func() {
				_, err := rig.Run(exec.Command("gpgconf", "--homedir", home, "--kill", "gpg-agent"))
				check(w.T, errors.Join(err, os.RemoveAll(home)))
			})
			tool(w.T, home, g.Env, "gpg", "--batch", "--passphrase", "", "--quick-generate-key", "trueup <trueup@example.com>", "ed25519")
			return w.file(name+".asc", tool(w.T, home, g.Env, "gpg", "--armor", "--export"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			g := w.git()
			wrong, right := "--verify-key="+newKey(w, g, "wrong"), "--verify-key="+newKey(w, g, "right")
			g.version("unsigned")
			w.deploys("unsigned", "")
			w.refuses([]string{right}, "is not signed") // Though it is in the cache.

			g.version("tagged")
			g.run("tag", "--sign", "--message=x", "v1.0.0")
			w.deploys("tagged", "", right, "--semver=*")
			g.run("update-ref", "refs/tags/v2.0.0", "refs/tags/v1.0.0")
			w.refuses([]string{right, "--semver=*"}, "no valid signature")

			signed := g.version("signed", "--gpg-sign")
			w.refuses([]string{wrong}, "no valid signature")
			w.deploys("signed", "", wrong, right)

			d := w.daemon(right)
			g.version("forged")
			tampered := strings.Replace(g.run("cat-file", "commit", signed), g.run("rev-parse", signed+"^{tree}"), g.run("rev-parse", "HEAD^{tree}"), 1)
			g.run("update-ref", "HEAD", g.run("hash-object", "-w", "-t", "commit", w.file("tampered", tampered+"\n")))
			d.pass()
			d.awaitLog("no valid signature")
			w.edit("node-fetch", "ConfigMap/c", `{data: {version: edited}}`)
			w.await("ConfigMap/c", "data version", "signed")
		})
	}
}
