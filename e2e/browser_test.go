package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

var screenshots = flag.String("screenshots", "", "folder for pictures of the page")

const tabKey, enterKey = "\uE004", "\uE007"

type browser struct {
	*rig.Browser
	*testing.T
}

func newBrowser(t *testing.T) browser {
	t.Helper()
	dir := must(os.MkdirTemp("", "browser"))(t) // Chromium's helpers may write to it a moment after it has ended.
	b := browser{must(rig.StartBrowser(program(t, "chromium"), program(t, "chromedriver"), dir))(t), t}
	t.Cleanup(func() {
		check(t, b.Stop())
		_ = os.RemoveAll(dir)
	})
	b.resize(1200, 800)
	// In this zone it is about noon, so that no day ends during a test.
	check(t, b.DevTools("Emulation.setTimezoneOverride", map[string]any{"timezoneId": fmt.Sprintf("Etc/GMT%+d", time.Now().UTC().Hour()-12)}, nil))
	return b
}

func (b browser) open(url string) {
	b.Helper()
	check(b.T, b.Call("/url", map[string]string{"url": url}, nil))
}

// evaluate returns the value of an expression, as text.
func (b browser) evaluate(expression string) (value string) {
	b.Helper()
	check(b.T, b.Call("/execute/sync", map[string]any{"script": "return String(" + expression + ")", "args": []string{}}, &value))
	return value
}

// text returns what a reader sees, on one line. innerText would skip the rows that are out of view.
func (b browser) text() string {
	b.Helper()
	return strings.Join(strings.Fields(b.evaluate(`(function seen(node) {
	  if (node.nodeType === Node.TEXT_NODE) return node.data;
	  if (node.nodeType !== Node.ELEMENT_NODE || getComputedStyle(node).display === "none") return "";
	  const inner = [...node.childNodes].map(seen).join("");
	  return getComputedStyle(node).display === "inline" ? inner : " " + inner + " ";
	})(document.body)`)), " ")
}

// shows waits until the page has these parts, in this order.
func (b browser) shows(parts ...string) {
	b.Helper()
	var text string
	defer func() {
		if b.Failed() {
			b.Logf("the page reads: %.4000s", text)
		}
	}()
	eventually(b.T, fmt.Sprintf("the page shows %q", parts), func() bool {
		text = b.text()
		rest, found := text, true
		for _, part := range parts {
			if _, rest, found = strings.Cut(rest, part); !found {
				break
			}
		}
		return found
	})
}

func (b browser) hides(part string) {
	b.Helper()
	eventually(b.T, fmt.Sprintf("the page lacks %q", part), func() bool { return !strings.Contains(b.text(), part) })
}

func (b browser) press(keys string) {
	b.Helper()
	var actions []map[string]string
	for _, key := range keys {
		actions = append(actions, map[string]string{"type": "keyDown", "value": string(key)}, map[string]string{"type": "keyUp", "value": string(key)})
	}
	check(b.T, b.Call("/actions", map[string]any{"actions": []any{map[string]any{"type": "key", "id": "keys", "actions": actions}}}, nil))
}

// tabTo moves the keyboard to the link with this text.
func (b browser) tabTo(text string) {
	b.Helper()
	for range 40 {
		if b.press(tabKey); b.evaluate("document.activeElement.textContent") == text {
			return
		}
	}
	b.Fatalf("the keyboard does not reach %q", text)
}

func (b browser) resize(width, height int) {
	b.Helper()
	check(b.T, b.DevTools("Emulation.setDeviceMetricsOverride", map[string]any{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil))
}

func (b browser) prefer(scheme string) {
	b.Helper()
	check(b.T, b.DevTools("Emulation.setEmulatedMedia", map[string]any{"features": []any{map[string]string{"name": "prefers-color-scheme", "value": scheme}}}, nil))
}

// lowestContrast is WCAG's ratio for the text that is hardest to read.
const lowestContrast = `Math.min(...[...document.querySelectorAll("body *")].slice(0, 600).map(node => {
  const light = colour => colour.match(/[\d.]+/g).slice(0, 3).map(part => ((part / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, i) => sum + part * [0.2126, 0.7152, 0.0722][i], 0.05);
  let back = node;
  while (getComputedStyle(back).backgroundColor === "rgba(0, 0, 0, 0)") back = back.parentElement;
  const ratio = light(getComputedStyle(node).color) / light(getComputedStyle(back).backgroundColor);
  return node.checkVisibility() ? Math.max(ratio, 1 / ratio) : 21;
}))`

// readsWell checks the page on a phone in the dark and on a desk in the light, and that the browser has refused it nothing.
func (b browser) readsWell(name string) {
	b.Helper()
	for _, screen := range []struct {
		name, scheme  string
		width, height int
	}{{"phone", "dark", 360, 1100}, {"desk", "light", 1200, 800}} {
		b.resize(screen.width, screen.height)
		b.prefer(screen.scheme)
		if b.evaluate("document.documentElement.scrollWidth <= innerWidth") != "true" {
			b.Errorf("%s is too wide for a %s", name, screen.name)
		}
		if b.evaluate(lowestContrast+" >= 4.5") != "true" {
			b.Errorf("%s has a contrast of %s in the %s", name, b.evaluate(lowestContrast), screen.scheme)
		}
		if *screenshots != "" {
			var picture struct{ Data []byte }
			check(b.T, b.DevTools("Page.captureScreenshot", map[string]any{}, &picture))
			check(b.T, os.WriteFile(filepath.Join(*screenshots, name+"-"+screen.name+".png"), picture.Data, 0o600))
		}
	}
	var complaints []struct{ Level, Message string }
	check(b.T, b.Call("/se/log", map[string]string{"type": "browser"}, &complaints))
	if len(complaints) > 0 {
		b.Errorf("%s: %v", name, complaints)
	}
}
