package object

// Secrecy says how much of an object is never shown. Package secrecy decides it, and inventories store it.
type Secrecy struct {
	// Sensitive hides the values.
	Sensitive bool `json:"sensitive,omitempty"`
	// SecretKeys also hides the keys, and a Secret's labels.
	SecretKeys bool `json:"secretKeys,omitempty"`
}

// The three degrees of secrecy.
var (
	Public           = Secrecy{}
	SecretValues     = Secrecy{Sensitive: true}
	SecretThroughout = Secrecy{Sensitive: true, SecretKeys: true}
)

// Or returns the secrecy that hides what either does.
func (s Secrecy) Or(other Secrecy) Secrecy {
	return Secrecy{Sensitive: s.Sensitive || other.Sensitive, SecretKeys: s.SecretKeys || other.SecretKeys}
}
