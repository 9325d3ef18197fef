package rig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
)

// Browser is a headless Chromium behind ChromeDriver. The tests need so little of WebDriver that a client library would
// take longer to compile than they take to run.
type Browser struct {
	driver  *Process
	session string
}

// StartBrowser keeps its profile in dir. The browser can reach nothing but loopback.
func StartBrowser(chromium, chromedriver, dir string) (*Browser, error) {
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(address)
	command := exec.Command(chromedriver, "--port="+port)
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
	b := &Browser{session: "http://" + address + "/session"}
	if b.driver, err = Start(command, filepath.Join(dir, "chromedriver.log")); err != nil {
		return nil, err
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--disable-dev-shm-usage", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe",
		"--user-data-dir=" + filepath.Join(dir, "profile"),
	}
	if os.Geteuid() == 0 { // Chromium has no sandbox for root.
		args = append(args, "--no-sandbox")
	}
	options := map[string]any{"goog:chromeOptions": map[string]any{"binary": chromium, "args": args}, "goog:loggingPrefs": map[string]string{"browser": "ALL"}}
	var created struct{ SessionID string }
	if err = b.driver.Await(func() bool { return Answers(http.DefaultClient, "http://"+address+"/status") }); err == nil {
		err = b.Call("", map[string]any{"capabilities": map[string]any{"alwaysMatch": options}}, &created)
	}
	if err != nil {
		b.driver.Kill()
		return nil, err
	}
	b.session += "/" + created.SessionID
	return b, nil
}

// Call posts a command of the session, and decodes its value into result, which may be nil.
func (b *Browser) Call(path string, body, result any) error {
	return b.send(http.MethodPost, path, body, result)
}

// DevTools is Call for a command of Chromium's own protocol.
func (b *Browser) DevTools(command string, parameters map[string]any, result any) error {
	return b.Call("/goog/cdp/execute", map[string]any{"cmd": command, "params": parameters}, result)
}

func (b *Browser) send(method, path string, body, result any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequest(method, b.session+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var answer struct{ Value json.RawMessage }
	switch err := json.NewDecoder(response.Body).Decode(&answer); {
	case err != nil || response.StatusCode != http.StatusOK:
		return errors.Join(err, fmt.Errorf("%s: %.600s", path, answer.Value))
	case result == nil:
		return nil
	}
	return json.Unmarshal(answer.Value, result)
}

// Stop ends the browser and its driver.
func (b *Browser) Stop() error {
	defer b.driver.Kill()
	return b.send(http.MethodDelete, "", struct{}{}, nil)
}
