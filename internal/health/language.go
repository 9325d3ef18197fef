package health

import (
	"fmt"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/ext"
)

// maxCost bounds one evaluation, which runs on the watch of its kind. A unit is about one operation on one value.
const maxCost = 100_000

// truth and text are the types that expressions have.
var truth, text = cel.BoolType, cel.StringType

// language is CEL with the libraries that Flux has.
type language struct {
	env *cel.Env
	// checked is set if an expression may name only the declared variables.
	checked bool
}

// objectFields are the variables of a rule. self is the whole object, for any other field.
const objectFields = "apiVersion kind metadata spec status data self"

var (
	uncheckedLanguage = sync.OnceValue(func() *language { return newLanguage("") })
	userLanguage      = sync.OnceValue(func() *language { return newLanguage(objectFields) })
	builtInLanguage   = sync.OnceValue(func() *language { return newLanguage("metadata spec status phase holds fails troubled") })
)

func newLanguage(variables string) *language {
	options := []cel.EnvOption{
		cel.DefaultUTCTimeZone(true), cel.CrossTypeNumericComparisons(true), cel.OptionalTypes(), ext.Strings(), ext.Sets(), ext.Encoders(),
	}
	for name := range strings.FieldsSeq(variables) {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	env, _ := cel.NewEnv(options...) // The options are fixed, and valid.
	return &language{env: env, checked: variables != ""}
}

// expression is the compiled value of one key of a rule.
type expression struct {
	key     string
	program cel.Program
}

// keyError is a fault in a rule. key is "" if it is not in any one key's value.
type keyError struct {
	key   string
	cause error
}

func (e *keyError) Error() string { return strings.TrimPrefix(e.key+": "+e.cause.Error(), ": ") }

func (l *language) compile(key, source string, want *cel.Type) (*expression, error) {
	tree, issues := l.env.Parse(source)
	if issues.Err() == nil && l.checked {
		tree, issues = l.env.Check(tree)
	}
	if issues.Err() != nil {
		first := issues.Errors()[0]
		message := strings.TrimSuffix(first.Message, " (in container '')")
		if strings.HasPrefix(message, "undeclared reference") {
			message += "; the variables are " + strings.ReplaceAll(objectFields, " ", ", ") + ", and a text needs quotes"
		}
		return nil, &keyError{key, fmt.Errorf("%s, at character %d", message, first.Location.Column()+1)}
	}
	if got := tree.OutputType(); l.checked && !got.IsAssignableType(want) {
		return nil, &keyError{key, fmt.Errorf("it gives a value of type %s, and must give a %s", got, want)}
	}
	program, err := l.env.Program(tree, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, &keyError{key, err}
	}
	return &expression{key: key, program: program}, nil
}

func evaluate[T any](e *expression, variables map[string]any) (result T, err error) {
	value, _, err := e.program.Eval(variables)
	if err != nil {
		return result, fmt.Errorf("%s: %w", e.key, err)
	}
	result, fits := value.Value().(T)
	if !fits {
		return result, fmt.Errorf("%s: it gives a value of type %s, and must give a %T", e.key, value.Type().TypeName(), result)
	}
	return result, nil
}
